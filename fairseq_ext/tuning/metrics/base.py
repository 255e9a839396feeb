"""A metric as a sum: statistics once for each hypothesis, then only arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.scorer import Lists, Progress, no_progress


class Metric(ABC):
    """`width` statistics for each hypothesis, and a score from their sum over a corpus."""

    name: str
    label: str
    width: int
    higher_is_better = True
    needs_references = True
    is_given = False  # Whether its scores come with the lists, so that other texts have none.
    is_learned = False
    digits = 2  # How many are shown after the point.

    def __init__(self, tokenize: str | None = None) -> None:
        self.tokenize = tokenize

    @abstractmethod
    def statistics(self, nbest: NBestList) -> np.ndarray:
        """[hypotheses, width]"""

    @abstractmethod
    def scores(self, sums: np.ndarray) -> np.ndarray:
        """Many corpus scores at once: [..., width] -> [...]"""

    @abstractmethod
    def signature(self, references: int = 1) -> str:
        """What someone needs to know to get the same score."""

    def prepare(self, lists: Lists, progress: Progress = no_progress) -> None:
        """Fail early if these lists cannot be judged. A model scores them now, in large batches."""
        for nbest in islice(lists, 1):
            self.check_references(nbest)

    def check_references(self, nbest: NBestList) -> None:
        if self.needs_references and not nbest.references:
            raise InputError(
                f"{self.label} needs references, and list {nbest.id} has none", "Give --reference"
            )

    def judged(self, nbest: NBestList) -> list[int]:
        """The indices of the hypotheses that have a score."""
        return list(range(len(nbest.hypotheses)))

    def score(self, sums: np.ndarray | Sequence[float]) -> float:
        """The corpus score of one sum of statistics."""
        return float(self.scores(np.asarray(sums, dtype=float)))

    def sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        """[hypotheses, width] -> [hypotheses]"""
        return self.scores(statistics)

    def choice_statistics(self, nbest: NBestList) -> np.ndarray:
        """Like `statistics`, but an empty list has one row: its empty translation counts too."""
        if nbest.hypotheses:
            return self.statistics(nbest)
        if self.is_given:
            return np.zeros((1, self.width))
        return self.statistics(replace(nbest, hypotheses=[Hypothesis("")]))

    def oracle_pick(self, statistics: np.ndarray) -> int:
        """The index of the best sentence score, the earlier on a tie."""
        return int(np.argmax(self.sign * self.sentence_scores(statistics)))

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is 0."""
    out = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.divide(numerator, denominator, where=denominator != 0, out=out)
