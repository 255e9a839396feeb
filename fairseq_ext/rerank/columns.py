"""The numbers that weights apply to: built in, stored in the lists, or computed by features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.rerank.words import split_words

DECODER_SCORE, DECODER_RANK, LENGTH = BUILT_IN = ("decoder_score", "decoder_rank", "length")


@dataclass
class ScoredList:
    nbest: NBestList
    computed: dict[str, np.ndarray]

    def column(self, name: str) -> np.ndarray:
        hypotheses = self.nbest.hypotheses
        if name in self.computed:
            return self.computed[name]
        if name == LENGTH:
            return np.array([len(split_words(h.text)) for h in hypotheses], dtype=float)
        if name == DECODER_RANK:
            return -np.log1p(np.arange(len(hypotheses)))
        if name != DECODER_SCORE:
            return np.array([h.features.get(name, 0.0) for h in hypotheses])  # Sparse: absent is 0.
        if any(h.score is None for h in hypotheses):
            raise InputError(
                f"list {self.nbest.id} has no decoder scores, but the tuning lists have them",
                "Tune and rerank on lists of one kind",
            )
        return np.array([h.score for h in hypotheses])

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """[hypotheses, columns]"""
        matrix = np.empty((len(self.nbest.hypotheses), len(names)))
        for index, name in enumerate(names):
            matrix[:, index] = self.column(name)
        if not np.isfinite(matrix).all():
            raise not_finite(names[int(np.isfinite(matrix).all(0).argmin())], self.nbest)
        return matrix

    def pick(self, weights: Mapping[str, float]) -> int:
        """The index of the best weighted sum, the earlier on a tie."""
        return int(weighted_sums(self.matrix(list(weights)), weights.values()).argmax())


def weighted_sums(matrix: np.ndarray, weights: Iterable[float]) -> np.ndarray:
    # A matrix product may round equal rows differently, which would break ties at random.
    sums = np.zeros(len(matrix))
    for column, weight in zip(matrix.T, weights, strict=True):
        sums += weight * column
    return sums


def not_finite(name: str, nbest: NBestList) -> InputError:
    return InputError(
        f"{name} is NaN or infinite for a hypothesis of list {nbest.id}",
        "If it comes from a model, try --precision fp32 or another checkpoint",
    )
