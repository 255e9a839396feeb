"""Weights that maximise the expected corpus metric (minimum risk training).

A softmax over each list turns the weighted sums into probabilities, and the metric is taken of
the expected statistics. Unlike the metric of the single best picks, that is smooth: it has no
lucky steps for a useless feature to climb. A penalty on the weights keeps the softmax soft.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairseq_ext.rerank.columns import weighted_sums
from fairseq_ext.rerank.metrics import Metric

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
PENALTY = 1e-3
_MAX_STEPS = 60
_TOLERANCE = 1e-5


@dataclass
class TuningSet:
    """All hypotheses end to end. No list is empty."""

    values: np.ndarray  # [hypotheses, columns]
    statistics: np.ndarray  # [hypotheses, metric.width]
    sizes: np.ndarray  # [lists]

    @cached_property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    def select(self, lists: np.ndarray) -> "TuningSet":
        """The lists where a mask is true."""
        rows = lists.repeat(self.sizes)
        return TuningSet(self.values[rows], self.statistics[rows], self.sizes[lists])

    def best_rows(self, scores: np.ndarray) -> np.ndarray:
        """The row of each list's highest score, the earlier on a tie."""
        best = np.flatnonzero(scores == self.per_list(np.maximum, scores))
        return best[np.searchsorted(best, self.starts)]

    def picks(self, weights: np.ndarray) -> np.ndarray:
        return self.best_rows(weighted_sums(self.values, weights))

    def per_list(self, reduction: np.ufunc, rows: np.ndarray) -> np.ndarray:
        """Reduce over each list, and give the result to each of its rows."""
        return reduction.reduceat(rows, self.starts).repeat(self.sizes, axis=0)

    def centred(self, rows: np.ndarray) -> np.ndarray:
        """Only differences within a list matter. Those of a constant come out as exactly 0."""
        rows = rows - rows[self.starts].repeat(self.sizes, axis=0)
        return rows - (self.per_list(np.add, rows).T / self.sizes.repeat(self.sizes)).T


class Optimizer:
    def __init__(self, data: TuningSet, metric: Metric) -> None:
        self._data, self._metric = data, metric
        centred = data.centred(data.values)
        self.spread = np.sqrt((centred**2).mean(0))
        # In these units no choice depends on the scale of a feature or of the metric.
        self._scale = np.divide(1, self.spread, where=self.spread > 0, out=0 * self.spread)
        self._values = np.ascontiguousarray((centred * self._scale).T)
        self._statistics = np.ascontiguousarray(data.statistics.T)
        gains = data.centred(metric.sentence_scores(data.statistics))
        self._unit = metric.sign * (float(gains.std()) or 1.0)
        self._penalty = PENALTY

    def fit(self, used: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Weights for the columns where `used` is true, and 0 for the rest."""

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            score, gradient = self._expected_score(weights)
            penalty = self._penalty * weights
            return score - penalty @ weights / 2, (gradient - penalty) * used

        first = np.zeros(len(used)) if start is None else start * self.spread * used
        return _maximise(objective, first) * self._scale

    def _expected_score(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        data = self._data
        logits = weights @ self._values
        odds = np.exp(logits - data.per_list(np.maximum, logits))
        probabilities = odds / data.per_list(np.add, odds)
        sums = self._statistics @ probabilities

        # A metric has few statistics, so finite differences are cheap and suit any metric.
        steps = 1e-6 * np.maximum(np.abs(sums), 1e-3)
        scores = self._metric.scores(np.vstack([sums, sums + np.diag(steps)])) / self._unit
        slopes = (scores[1:] - scores[0]) / steps

        gains = probabilities * (slopes @ self._statistics)
        return scores[0], self._values @ (gains - probabilities * data.per_list(np.add, gains))


def _maximise(objective: Objective, point: np.ndarray) -> np.ndarray:
    """BFGS with backtracking, which copes with the kink in BLEU's brevity penalty."""
    value, gradient = objective(point)
    identity = np.eye(len(point))
    inverse_curvature = 10 * identity
    for _ in range(_MAX_STEPS):
        step = inverse_curvature @ gradient
        for _ in range(15):
            new_value, new_gradient = objective(point + step)
            if new_value > value + 1e-4 * (step @ gradient):
                break
            step = step / 3
        else:
            break
        change, improvement = gradient - new_gradient, new_value - value
        point, value, gradient = point + step, new_value, new_gradient
        if improvement < _TOLERANCE:
            break
        if (curvature := step @ change) > 1e-12:
            turn = identity - np.outer(step, change) / curvature
            inverse_curvature = turn @ inverse_curvature @ turn.T + np.outer(step, step) / curvature
    return point
