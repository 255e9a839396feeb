"""The proposer that translates with a model, by beam search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError
from fairseq_ext.lists.matches import attached_examples
from fairseq_ext.lists.nbest import Hypothesis, NBestList, attached_terms
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.routes.proposer import Materials, Propose, Proposer

_STAND_IN_BEAM = 4  # Beside the writer's hypotheses, its next four add almost nothing.


@dataclass(frozen=True)
class ModelProposer(Proposer):
    """A model's beam search. Its own scores are a column, so it need not score its texts again."""

    kind, has_margin = "model", True

    def __post_init__(self) -> None:
        _ = self._model

    @classmethod
    def offered(cls, materials: Materials) -> Sequence[Proposer]:
        return [
            cls(
                spec.name,
                _STAND_IN_BEAM if spec.name in materials.stand_ins else materials.beam,
                feature=spec,
            )
            for spec in materials.writers
        ]

    def load(self, options: ScoringOptions, sample: Sequence[NBestList]) -> Propose:
        from fairseq_ext.models.search import Search
        from fairseq_ext.models.writer import Writer

        writer = Writer(self._model, Search(self.size), _sources(sample), options)

        def propose(lists: Sequence[NBestList]) -> Iterator[tuple[int, list[Hypothesis]]]:
            terms, examples = list(map(attached_terms, lists)), list(map(attached_examples, lists))
            for written in writer.write(_sources(lists), terms=terms, examples=examples):
                yield int(written.id), written.hypotheses

        return propose

    @property
    def _model(self) -> ModelSpec:
        if not (self.feature and self.feature.model):
            raise InputError(f"the writer {self.name} needs a model", "Give it as forward=")
        return self.feature.model


def _sources(lists: Sequence[NBestList]) -> list[str]:
    return [nbest.source or "" for nbest in lists]
