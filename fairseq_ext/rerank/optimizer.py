"""Weights that maximise the expected corpus metric (minimum risk training).

A softmax over each list turns the weighted sums into probabilities, and the metric is taken of
the expected statistics. Unlike the metric of the single best picks, that is smooth. A penalty on
the weights keeps the softmax soft, and columns that carry no evidence are left out beforehand,
because any optimiser would give noise some weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairseq_ext.rerank.columns import weighted_sums
from fairseq_ext.rerank.metrics.base import Metric

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Both were chosen on held-out training lists of Multi30k and WMT news.
_PENALTY = 1e-3
_STANDARD_ERRORS = 2.0
_RESAMPLES = 32
_MAX_STEPS = 60
_LEAST_SLOPE, _LEAST_RELATIVE_GAIN = 1e-4, 1e-5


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
    """Column 0 is the decoder's. If `length_column` is given, its weight is not free: it holds
    the total length of the picks at the decoder's."""

    def __init__(
        self, data: TuningSet, metric: Metric, *, seed: int = 1, length_column: int | None = None
    ) -> None:
        self._data, self._metric, self._length_column = data, metric, length_column
        centred = data.centred(data.values)
        differences = data.centred(metric.sentence_scores(data.statistics))
        # In these units no choice depends on the scale of a feature or of the metric.
        self._spread = np.sqrt((centred**2).mean(0))
        self._scale = np.divide(1, self._spread, where=self._spread > 0, out=0 * self._spread)
        self._unit = metric.sign * (float(differences.std()) or 1.0)
        self._values = np.ascontiguousarray((centred * self._scale).T)
        self._statistics = np.ascontiguousarray(data.statistics.T)
        self._variations = _variations(data, seed)

    def informative(self, always: np.ndarray) -> np.ndarray:
        """Which columns predict what a hypothesis does to the corpus score, beyond chance.

        The least significant column of a linear regression is dropped until the rest pass.
        Errors are summed by list, because the hypotheses of one list are not independent.
        """
        sizes = self._data.sizes
        gains = self._expected_score(np.zeros(sizes.sum()))[1] * sizes.repeat(sizes)
        gains /= gains.std() or 1.0
        used = self._spread > 0
        while (used & ~always).any():
            values = self._values[used]
            inverse = np.linalg.pinv(values @ values.T, rcond=1e-10, hermitian=True)
            slopes = inverse @ (values @ gains)
            errors = np.add.reduceat(values * (gains - slopes @ values), self._data.starts, 1)
            deviations = np.linalg.norm(inverse @ errors, axis=1)
            evidence = np.where(always[used], np.inf, np.abs(slopes) / (deviations + 1e-9))
            if evidence.min() >= _STANDARD_ERRORS:
                break
            used[np.flatnonzero(used)[evidence.argmin()]] = False
        return used

    def fit(self, used: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Weights for the columns where `used` is true, and 0 for the rest."""
        values = self._values[used]

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            score, slopes = self._expected_score(weights @ values)
            return score - _PENALTY * weights @ weights / 2, values @ slopes - _PENALTY * weights

        weights = np.zeros(len(used)) if start is None else start * self._spread * used
        weights[used] = _maximise(objective, weights[used])
        if self._length_column is not None and used[self._length_column]:
            weights[self._length_column] = self._neutral_length_weight(weights, self._length_column)
        return weights * self._scale

    def _neutral_length_weight(self, weights: np.ndarray, column: int) -> float:
        """By bisection, since the total length can only grow with the weight."""
        data, lengths = self._data, self._values[column]
        others = weights @ self._values - weights[column] * lengths
        words = data.values[:, column]
        wanted = words[data.best_rows(data.values[:, 0])].sum()
        high = 10 * np.abs(weights).sum()
        low = -high
        for _ in range(24):
            middle = (low + high) / 2
            found = words[data.best_rows(others + middle * lengths)].sum()
            if found == wanted:
                break
            low, high = (middle, high) if found < wanted else (low, middle)
        return middle

    def _expected_score(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """The score, and its derivative by each hypothesis's logit."""
        data = self._data
        odds = np.exp(logits - data.per_list(np.maximum, logits))
        probabilities = odds / data.per_list(np.add, odds)
        sums = self._statistics @ probabilities

        # A metric has few statistics, so finite differences are cheap and suit any metric.
        steps = 1e-6 * np.maximum(np.abs(sums), 1e-3)
        points = np.vstack([sums, sums + np.diag(steps)])[:, None] * self._variations
        scores = self._metric.scores(points).mean(1) / self._unit
        slopes = (scores[1:] - scores[0]) / steps

        gains = probabilities * (slopes @ self._statistics)
        return scores[0], gains - probabilities * data.per_list(np.add, gains)


def _variations(data: TuningSet, seed: int) -> np.ndarray:
    """[resamples, width]: factors by which the sums of another sample like this one might differ.

    Averaging over them rounds off the corner of BLEU's brevity penalty, whose exact place is an
    accident of the tuning set.
    """
    means = np.add.reduceat(np.abs(data.statistics), data.starts) / data.sizes[:, None] + 1e-9
    shares = np.random.default_rng(seed).dirichlet(np.ones(len(means)), _RESAMPLES)
    return shares @ means / means.mean(0)


def _maximise(objective: Objective, start: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize  # Only tuning has to wait for this import.

    def negated(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point)
        return -value, -gradient

    if not len(start):
        return start
    options = {"maxiter": _MAX_STEPS, "gtol": _LEAST_SLOPE, "ftol": _LEAST_RELATIVE_GAIN}
    return minimize(negated, start, jac=True, method="L-BFGS-B", options=options).x
