"""Weights for a pool of systems, which lean towards its baseline.

Given scores are often people's, few and noisy. For those the weights are a ridge regression's,
which learns from every hypothesis, where minimum risk training learns mostly from the best ones.
"""

from functools import cached_property

import numpy as np

from fairseq_ext.tuning.optimizer import Optimizer

# These were chosen by cross-validation on the validation parts of five WMT pools.
_RIDGE = 1500.0
_CAUTION = 0.5
_FARTHEST_GAIN = 1.5  # In standard deviations.


class PoolOptimizer(Optimizer):
    """Column 0 marks the baseline. It gets a head start in proportion to the standard error of the
    other systems' leads, so the thinner the data, the more it takes to pass it."""

    @cached_property
    def _gains(self) -> np.ndarray:
        """A few ruinous ratings would otherwise decide the weights."""
        gains = super()._gains
        if self._metric.is_given:
            gains = self._data.centred(gains.clip(-_FARTHEST_GAIN, _FARTHEST_GAIN))
        return gains / (gains.std() or 1.0)

    def _candidates(self) -> np.ndarray:
        return super()._candidates() & (np.arange(len(self._spread)) > 0)

    def _solve(self, used: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        weights, kept = np.zeros(len(used)), used & self._candidates()
        while kept.any():
            slopes, deviations = self._regression(kept, _RIDGE)
            if not (rewards := self._penalties[kept] & (slopes < 0)).any():
                break
            kept[np.flatnonzero(kept)[rewards]] = False
        if not kept.any():
            return np.eye(len(used))[0]
        data, values = self._data, self._tamed[kept]
        leads = values - values[:, data.best_rows(data.values[:, 0]).repeat(data.sizes)]
        error = np.sqrt(((deviations @ deviations.T) @ leads * leads).sum(0).mean())
        weights[kept] = slopes
        if not self._metric.is_given:
            weights = super()._solve(kept, start)
            error *= np.linalg.norm(weights[kept] @ leads) / (np.linalg.norm(slopes @ leads) or 1.0)
        weights[0] = _CAUTION * error * self._spread[0]
        return weights
