"""The numbers that weights apply to: built in, stored in the lists, or computed by features."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse, islice

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.faults.demerits import Demerits
from fairseq_ext.lists.matches import IS_APPROVED, approved_texts, missing_approved
from fairseq_ext.lists.nbest import MINUS_INFINITY, NBestList, tie_order
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.text.memory.wording import closeness
from fairseq_ext.text.words import split_words
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.tuning.signs import Signs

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
                f"list {self.nbest.id} has no decoder scores, but the weights expect them",
                "Tune and rerank on lists of one kind",
            )
        return np.array([h.score for h in hypotheses])

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """Return the values of the named columns, with the shape [hypotheses, columns]."""
        matrix = np.empty((len(self.nbest.hypotheses), len(names)))
        for index, name in enumerate(names):
            matrix[:, index] = self.column(name)
        if not np.isfinite(matrix).all():
            matrix[matrix == -np.inf] = MINUS_INFINITY  # For lists that no reader made.
            if len(faulty := np.flatnonzero(~np.isfinite(matrix).all(0))):
                raise not_finite(names[faulty[0]], self.nbest)
        return matrix

    def with_approved(self) -> "ScoredList":
        """Return the list with the memory's approved translations marked, and any missing added.

        They are added at the end. No decoder has scored them, so each takes the columns of the text
        that is most like it.
        """
        if not (approved := approved_texts(self.nbest)):
            return self
        hypotheses = [
            replace(each, extra=each.extra | IS_APPROVED) if each.text in approved else each
            for each in self.nbest.hypotheses
        ]
        rows, texts = list(range(len(hypotheses))), self.nbest.texts
        for each in missing_approved(self.nbest):
            if texts:
                rows.append(max(range(len(texts)), key=lambda i: closeness(each.text, texts[i])))
                each.score, each.features = (
                    hypotheses[rows[-1]].score,
                    hypotheses[rows[-1]].features,
                )
            else:
                each.score = 0.0
            hypotheses.append(each)
        computed = {
            name: column[rows] if texts else np.zeros(len(hypotheses))
            for name, column in self.computed.items()
        }
        return ScoredList(replace(self.nbest, hypotheses=hypotheses), computed)

    def rank(
        self,
        weights: Mapping[str, float],
        *,
        allow_faults: bool = False,
        risk: RiskModel | None = None,
    ) -> "Ranking":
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
        risk_of = risk.for_list(self._column_if_there, Signs(self.nbest)) if risk else None
        demerits = Demerits(self.nbest, allow_faults)
        return Ranking(self.nbest, by_score, sums, shares, demerits, risk_of)

    def _column_if_there(self, name: str) -> np.ndarray | None:
        hypotheses = self.nbest.hypotheses
        if name == DECODER_SCORE and any(each.score is None for each in hypotheses):
            return None
        is_stored = any(name in each.features for each in hypotheses)
        return (
            self.column(name) if is_stored or name in self.computed or is_built_in(name) else None
        )


@dataclass(frozen=True)
class WithApproved:
    """`Lists` as a reranker picks from them: with the approved translations that they lack."""

    lists: Lists

    def __len__(self) -> int:
        return len(self.lists)

    def __iter__(self) -> Iterator[NBestList]:
        return (ScoredList(nbest, {}).with_approved().nbest for nbest in self.lists)


@dataclass(frozen=True)
class Ranking:
    """A list, ranked. Sound hypotheses come first, and among them those that meet more terms.

    `scores` has each one's combined score, which is the sum of its `shares`: for each column, the
    weight times the value. `risk_of` gives the risk at an index, if the weights have learned any.
    """

    nbest: NBestList
    by_score: list[int]
    scores: np.ndarray
    shares: dict[str, np.ndarray]
    demerits: Demerits
    risk_of: Callable[[int], float] | None = None

    @cached_property
    def risks(self) -> np.ndarray | None:
        """The risk of every hypothesis."""
        if not (self.risk_of and self.by_score):
            return None
        return np.array([self.risk_of(index) for index in range(len(self.by_score))])

    @cached_property
    def order(self) -> list[int]:
        """The indices of the hypotheses, from the best to the worst."""
        return sorted(self.by_score, key=self.demerits.of)

    def top(self, count: int | None) -> list[int]:
        """Return the indices of the best `count` hypotheses, as `order` has them.

        If the best scores have no demerit, no other hypotheses are checked.
        """
        first = list(islice(filterfalse(self.demerits.of, self.by_score), count))
        return first if len(first) == count else self.order[:count]

    @cached_property
    def best(self) -> int | None:
        """The index of the best hypothesis, or None for an empty list."""
        return next(iter(self.top(1)), None)

    @property
    def best_text(self) -> str:
        """The text of the best hypothesis, or "" for an empty list."""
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
