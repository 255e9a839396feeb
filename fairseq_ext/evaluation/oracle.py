"""The headroom: what a perfect reranker would score with the first 1, 2, 4, ... hypotheses."""

import numpy as np

from fairseq_ext.lists.nbest import NBestList, decoder_order
from fairseq_ext.tuning.metrics.base import Metric

_SIZES = 2 ** np.arange(20)


class OracleCurve:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._sums = np.zeros((len(_SIZES), metric.width))
        self._longest = 1

    def add(self, nbest: NBestList, statistics: np.ndarray) -> int:
        """Count one list, and return the oracle's pick from all of it."""
        order = np.array(decoder_order(nbest) or [0])  # An empty list has its empty translation.
        scores = self._metric.sign * self._metric.sentence_scores(statistics)[order]
        best_so_far = np.maximum.accumulate(scores)
        reached = best_so_far[np.minimum(_SIZES, len(order)) - 1]
        picks = order[np.searchsorted(best_so_far, reached)]
        self._sums += statistics[picks]
        self._longest = max(self._longest, len(order))
        return int(picks[-1])

    def scores(self) -> dict[int, float]:
        """Return the corpus score by list size, up to the longest list."""
        sizes = np.minimum(_SIZES, self._longest).tolist()
        return dict(zip(sizes, self._metric.scores(self._sums).tolist(), strict=True))
