"""The decoder's score over a power of the length."""

import math
from collections.abc import Sequence

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature
from fairseq_ext.lists.nbest import MINUS_INFINITY, NBestList
from fairseq_ext.lists.scorer import Scorer


class NormalizedScore(Scorer):
    """decoder score / words ** lenpen, where an empty hypothesis counts as one word."""

    def __init__(self, lenpen: str) -> None:
        try:
            self.lenpen = float(lenpen)
        except ValueError:
            self.lenpen = math.nan
        if not abs(self.lenpen) <= 50:  # Beyond that, the power overflows.
            raise InputError(f"the length penalty is {lenpen}", "Give a number from -50 to 50")

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        return [self._score(nbest) for nbest in lists]

    def _score(self, nbest: NBestList) -> np.ndarray:
        scores = [hypothesis.score for hypothesis in nbest.hypotheses]
        if None in scores:
            raise InputError(
                f"list {nbest.id} has no decoder scores to normalize", "Use a format that has them"
            )
        words = np.array([len(text.split()) or 1 for text in nbest.texts], dtype=float)
        return np.array(scores, dtype=float).clip(min=MINUS_INFINITY) / words**self.lenpen


NORMALIZED = Feature(
    "LENPEN", "the decoder's score / words ** LENPEN", lambda lenpen, *_: NormalizedScore(lenpen)
)
