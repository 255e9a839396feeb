"""The decoder's score over a power of the length, and the scoring rule of fairseq's DrNMT."""

import math
from collections.abc import Sequence

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.rerank.features.spec import FeatureSpec, name_features
from fairseq_ext.rerank.weights import Weights


class NormalizedScore:
    """decoder score / words ** lenpen, where an empty hypothesis counts as one word."""

    needs_source = False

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
        return np.array(scores) / words**self.lenpen


def drnmt_weights(features: list[FeatureSpec], fw_weight: float, lenpen: float) -> Weights:
    """For `fw_weight * decoder score / words ** lenpen + reranker score`."""
    if [spec.kind for spec in features] != ["reranker"]:
        raise InputError("--fw-weight is for one reranker", "Give one --feature reranker=MODEL")
    if not math.isfinite(fw_weight):
        raise InputError(f"--fw-weight is {fw_weight}", "Give a finite number")
    reranker, normalized = name_features([*features, FeatureSpec("normalized", str(lenpen))])
    # That weight multiplies fairseq's base-2 scores, which our readers turn into nats.
    columns = {normalized.name: fw_weight / math.log(2), reranker.name: 1.0}
    return Weights(columns, [normalized, reranker])
