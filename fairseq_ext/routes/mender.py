"""The proposer that mends the memory's matches: a model's search, led by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairseq_ext.lists.matches import IS_APPROVED, approved_texts, has_close_match, missing_approved
from fairseq_ext.lists.merging import MENDER
from fairseq_ext.lists.nbest import LOG_PROBABILITY, Hypothesis, NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.proposer import Materials, Propose, Proposer

_CLOSE_ENOUGH = 0.7  # Where translators' tools begin to offer a match.


@dataclass(frozen=True)
class Mender(ModelProposer):
    """The first writer's beam search, which follows the memory's examples for each source."""

    kind, reads_memory = "mender", True
    searches = 1.8  # The model also scores each example.

    @classmethod
    def cheaper_kind(cls) -> type[Proposer] | None:
        return CloseMender

    @classmethod
    def offered(cls, materials: Materials) -> Sequence[Proposer]:
        writers = materials.writers[:1] if materials.has_memory else []
        return [cls(MENDER, materials.beam, feature=spec) for spec in writers]

    def load(self, options: ScoringOptions, sample: Sequence[NBestList]) -> Propose:
        search = super().load(options, sample)

        def propose(lists: Sequence[NBestList]) -> Iterator[tuple[int, list[Hypothesis]]]:
            approved = list(map(approved_texts, lists))
            undecided = [index for index, texts in enumerate(approved) if len(texts) != 1]
            for place, found in search([lists[index] for index in undecided]):
                yield undecided[place], found + _behind(found, lists[undecided[place]])
            for index, texts in enumerate(approved):
                if len(texts) == 1:
                    certain = {LOG_PROBABILITY: 0.0}
                    yield index, [Hypothesis(texts[0], 0.0, certain, extra={**IS_APPROVED})]

        return propose


@dataclass(frozen=True)
class CloseMender(Mender):
    """A mender for the sources with a close match alone, which new text may have more of."""

    kind, is_selective = "close_mender", True

    @classmethod
    def offered(cls, materials: Materials) -> Sequence[Proposer]:
        return []

    @classmethod
    def cheaper_kind(cls) -> None:
        return None

    def wants(self, nbest: NBestList) -> bool:
        return bool(approved_texts(nbest)) or has_close_match(nbest, _CLOSE_ENOUGH)


def _behind(found: list[Hypothesis], nbest: NBestList) -> list[Hypothesis]:
    """Return the approved translations that the search missed, with the scores of its last."""
    missing = missing_approved(NBestList(0, found, extra=nbest.extra))
    for each in missing:
        each.score, each.features = found[-1].score, dict(found[-1].features)
    return missing
