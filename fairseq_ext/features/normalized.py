"""The decoder's score over a power of the length."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import ScoringFeature
from fairseq_ext.features.options import parse_float
from fairseq_ext.lists.nbest import MINUS_INFINITY, NBestList


class Normalized(ScoringFeature):
    """An empty hypothesis counts as one word."""

    value_name, help = "LENPEN", "the decoder's score / words ** LENPEN"
    needs_given_lists = True  # Only they have a score by the decoder.

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        if not abs(parse_float(self.value)) <= 50:  # Beyond that, the power overflows.
            raise InputError(f"the length penalty is {self.value}", "Give a number from -50 to 50")
        return [self._score(nbest) for nbest in lists]

    def _score(self, nbest: NBestList) -> np.ndarray:
        scores = [hypothesis.score for hypothesis in nbest.hypotheses]
        if None in scores:
            raise InputError(
                f"list {nbest.id} has no decoder scores to normalize", "Use a format that has them"
            )
        words = np.array([len(text.split()) or 1 for text in nbest.texts], dtype=float)
        return np.array(scores, dtype=float).clip(min=MINUS_INFINITY) / words ** float(self.value)
