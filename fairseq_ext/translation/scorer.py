"""Log-probabilities under a translation model, in either direction."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import Ids
from fairseq_ext.nn.trees.log_probabilities import TreeModel, score_texts
from fairseq_ext.rerank.scorer import Scorer


class TranslationModel(Protocol):
    start_id: int  # The decoder's first input.
    forced_id: int | None  # A token that every target begins with, and that is not scored.

    @property
    def network(self) -> TreeModel: ...

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        """Token ids, with the end of the sentence."""


class TranslationScorer(Scorer):
    """log P(hypothesis | source), or with `reverse` log P(source | hypothesis), in nats."""

    needs_source = True

    def __init__(self, model: TranslationModel, *, reverse: bool = False) -> None:
        self.model, self.reverse = model, reverse

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        step = -1 if self.reverse else 1
        pairs = [[(nbest.source or "", text)[::step] for text in nbest.texts] for nbest in lists]
        distinct = list(dict.fromkeys(pair for group in pairs for pair in group))
        sources = self._encode([pair[0] for pair in distinct], as_target=False)
        targets = self._encode([pair[1] for pair in distinct], as_target=True)
        scores = dict(zip(distinct, score_pairs(self.model, sources, targets), strict=True))
        return [np.array([scores[pair] for pair in group]) for group in pairs]

    def _encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        distinct = list(dict.fromkeys(texts))
        encoded = self.model.encode(distinct, as_target=as_target) if texts else []
        ids = dict(zip(distinct, encoded, strict=True))
        return [ids[text] for text in texts]


def score_pairs(model: TranslationModel, sources: list[Ids], targets: list[Ids]) -> np.ndarray:
    given = 1 + (model.forced_id is not None)
    texts = [((model.start_id, *target), given) for target in targets]
    return score_texts(model.network, list(zip(sources, texts, strict=True)))
