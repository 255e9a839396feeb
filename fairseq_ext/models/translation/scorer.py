"""Log-probabilities under a translation model, in either direction."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.trees.log_probabilities import (
    Text,
    TreeModel,
    TreeScorer,
    sum_log_probabilities,
)
from fairseq_ext.lists.nbest import NBestList


class TranslationModel(Protocol):
    start_id: int  # The decoder's first input.
    forced_id: int | None  # A token that every target begins with, and that is not scored.

    @property
    def network(self) -> TreeModel: ...

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        """Token ids, with the end of the sentence."""

    def faults(self, inputs: list[str], outputs: list[str], *, reverse: bool) -> list[str]:
        """As `Scorer.faults`. With `reverse`, the inputs are hypotheses."""


class TranslationScorer(TreeScorer):
    """log P(hypothesis | source), or with `reverse` log P(source | hypothesis), in nats."""

    needs_source = True

    def __init__(self, model: TranslationModel, *, reverse: bool = False) -> None:
        super().__init__(model.network)
        self.model, self.reverse = model, reverse

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        sides = [n.source or "" for n in sample], [text for n in sample for text in n.texts]
        inputs, outputs = sides[::-1] if self.reverse else sides
        return self.model.faults(inputs, outputs, reverse=self.reverse)

    def texts(self, lists: Sequence[NBestList]) -> list[tuple[Ids, Text]]:
        step = -1 if self.reverse else 1
        pairs = [(nbest.source or "", text)[::step] for nbest in lists for text in nbest.texts]
        sources = self._encode([source for source, _ in pairs], as_target=False)
        targets = self._encode([target for _, target in pairs], as_target=True)
        return _as_texts(self.model, sources, targets)

    def _encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        distinct = list(dict.fromkeys(texts))
        ids = dict(zip(distinct, self.model.encode(distinct, as_target=as_target), strict=True))
        return [ids[text] for text in texts]


def score_pairs(model: TranslationModel, sources: list[Ids], targets: list[Ids]) -> np.ndarray:
    return sum_log_probabilities(model.network, _as_texts(model, sources, targets))


def _as_texts(
    model: TranslationModel, sources: list[Ids], targets: list[Ids]
) -> list[tuple[Ids, Text]]:
    given = 1 + (model.forced_id is not None)
    return list(zip(sources, [((model.start_id, *ids), given) for ids in targets], strict=True))
