"""Weights for a pool of systems, by ridge regression.

A pool has few lists, and people's scores are noisy. A regression learns from every hypothesis,
where minimum risk training learns mostly from those that are about to be picked.
"""

import numpy as np

from fairseq_ext.rerank.optimizer import Optimizer

# These were chosen by cross-validation on the validation halves of four WMT pools.
_RIDGE = 100.0
_CAUTION = 1.0


class PoolOptimizer(Optimizer):
    """Column 0 marks the baseline, which gets a head start: the standard error of the leads that
    the other systems are given. So the thinner the data, the more it takes to pass the baseline."""

    standard_errors = 1.0

    def _candidates(self) -> np.ndarray:
        return super()._candidates() & (np.arange(len(self._spread)) > 0)

    def fit(self, used: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        weights, kept = np.zeros(len(used)), used & self._candidates()
        while kept.any():
            slopes, deviations = self._regression(kept, _RIDGE)
            rewards = self._penalties[kept] & (slopes < 0)
            if not rewards.any():
                weights[kept] = slopes
                break
            kept[np.flatnonzero(kept)[rewards]] = False
        error = 1.0
        if kept.any():
            data, values = self._data, self._tamed[kept]
            leads = values - values[:, data.best_rows(data.values[:, 0]).repeat(data.sizes)]
            error = np.sqrt(((deviations @ deviations.T) @ leads * leads).sum(0).mean())
        weights[0] = _CAUTION * error * self._spread[0]
        return self._finished(weights, used)
