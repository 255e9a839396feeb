"""The numbers that weights apply to: built in, stored in the lists, or computed by features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.faults.gross import GrossFaults
from fairseq_ext.lists.nbest import MINUS_INFINITY, NBestList, tie_order
from fairseq_ext.lists.words import split_words

DECODER_SCORE, DECODER_RANK, LENGTH = BUILT_IN = ("decoder_score", "decoder_rank", "length")
SYSTEM = "system:"  # With a system's name after it, a column that is 1 for that system.
POSITION = "position:"  # With a number from 1 after it, a column that is 1 for that hypothesis.
# Marian and our own lists have different names for the sum of the tokens' log-probabilities.
SYNONYMS = {"F0": "log_probability", "log_probability": "F0"}


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name.startswith((SYSTEM, POSITION))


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
        if name.startswith(SYSTEM):
            return np.array([SYSTEM + (h.system or "") == name for h in hypotheses], dtype=float)
        if name.startswith(POSITION):
            return np.array([f"{POSITION}{i}" == name for i, _ in enumerate(hypotheses, 1)], float)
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
            matrix[matrix == -np.inf] = MINUS_INFINITY  # For lists that no reader made.
            if len(faulty := np.flatnonzero(~np.isfinite(matrix).all(0))):
                raise not_finite(names[faulty[0]], self.nbest)
        return matrix

    def rank(self, weights: Mapping[str, float], *, allow_faults: bool = False) -> "Ranking":
        matrix = self.matrix(list(weights))
        with np.errstate(over="ignore", invalid="ignore"):
            sums = weighted_sums(matrix, weights.values())
        if not np.isfinite(sums).all():
            cause = f"the weighted sums of list {self.nbest.id} overflow"
            raise InputError(cause, "Check the scale of its columns, and tune again")
        shares: dict[str, np.ndarray] = {}
        for (name, weight), column in zip(weights.items(), matrix.T, strict=True):
            name = "system" if name.startswith(SYSTEM) else name
            shares[name] = shares.get(name, 0.0) + weight * column
        by_score = sorted(tie_order(self.nbest), key=lambda index: -sums[index])
        return Ranking(self.nbest, by_score, sums, shares, GrossFaults(self.nbest, allow_faults))


@dataclass(frozen=True)
class Ranking:
    """A list, ranked. A hypothesis with a gross fault comes after the sound ones.

    `scores` has each one's combined score, which is the sum of its `shares`: for each column, the
    weight times the value.
    """

    nbest: NBestList
    by_score: list[int]
    scores: np.ndarray
    shares: dict[str, np.ndarray]
    faults: GrossFaults

    @cached_property
    def order(self) -> list[int]:
        """The indices of the hypotheses, from the best to the worst."""
        return sorted(self.by_score, key=self.faults.severity)

    def top(self, count: int | None) -> list[int]:
        """The start of `order`. If the best scores are sound ones', no others are checked."""
        first = self.by_score[:count]
        return self.order[:count] if any(map(self.faults.severity, first)) else first

    @property
    def best(self) -> int | None:
        """None for an empty list."""
        return next(iter(self.top(1)), None)

    @property
    def best_text(self) -> str:
        """Empty for an empty list."""
        return "" if (best := self.best) is None else self.nbest.hypotheses[best].text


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
