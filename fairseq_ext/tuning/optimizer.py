"""Weights that maximise the expected corpus metric (minimum risk training).

A softmax over each list turns the weighted sums into probabilities, and the metric is taken of
the expected statistics. Unlike the metric of the single best picks, that is smooth. A penalty on
the weights keeps the softmax soft, and columns that carry no evidence are left out beforehand,
because any optimiser would give noise some weight.

One wild value would hide a column's evidence and dwarf its scale. So all of that is done with
outliers pulled in, and only the last steps see them as they are, as reranking will.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.tuning_set import TuningSet

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Both were chosen on held-out training lists of Multi30k and WMT news.
_PENALTY = 1e-3
_STANDARD_ERRORS = 2.0
_RESAMPLES = 32
_SMALLEST = 1e-300
_FARTHEST = 1e6  # In spreads. A softmax cannot tell more.
_MAX_STEPS = 60
_LEAST_SLOPE, _LEAST_RELATIVE_GAIN = 1e-4, 1e-5


class Optimizer:
    """Column 0 is the baseline's. If `length_column` is given, its weight is not free: it holds
    the total length of the picks at the baseline's. `penalties` get no negative weight."""

    def __init__(
        self,
        data: TuningSet,
        metric: Metric,
        *,
        seed: int = 1,
        length_column: int | None = None,
        penalties: np.ndarray | None = None,
    ) -> None:
        self._data, self._metric, self._length_column = data, metric, length_column
        self._penalties = np.zeros(data.values.shape[1], bool) if penalties is None else penalties
        tamed = data.without_outliers()
        centred = data.centred(tamed)
        differences = data.centred(metric.sentence_scores(data.statistics))
        # In these units no choice depends on the scale of a feature or of the metric.
        largest = np.abs(centred).max(0).clip(min=_SMALLEST)  # Or the squares could overflow.
        self._spread = largest * np.sqrt(((centred / largest) ** 2).mean(0)) * (largest > _SMALLEST)
        self._scale = np.divide(1, self._spread, where=self._spread > 0, out=0 * self._spread)
        self._unit = metric.sign * (float(differences.std()) or 1.0)
        self._tamed = self._values = np.ascontiguousarray((centred * self._scale).T)
        if tamed is not data.values:
            with np.errstate(over="ignore"):
                excess = ((data.values - tamed) * self._scale).clip(-_FARTHEST, _FARTHEST)
            self._values = np.ascontiguousarray(self._tamed + excess.T)
        self._statistics = np.ascontiguousarray(data.statistics.T)
        self._variations = _variations(data, seed)

    def informative(self, always: np.ndarray) -> np.ndarray:
        """Which columns predict what a hypothesis does to the corpus score, beyond chance.

        The least significant column of a linear regression is dropped until the rest pass.
        """
        used = self._candidates()
        while (used & ~always).any():
            slopes, deviations = self._regression(used)
            evidence = np.where(self._penalties[used], slopes, np.abs(slopes))
            evidence = np.where(
                always[used], np.inf, evidence / (np.linalg.norm(deviations, axis=1) + 1e-9)
            )
            if evidence.min() >= _STANDARD_ERRORS:
                break
            used[np.flatnonzero(used)[evidence.argmin()]] = False
        return used

    def _candidates(self) -> np.ndarray:
        return self._spread > 0

    @cached_property
    def _gains(self) -> np.ndarray:
        """What each hypothesis would do to the corpus score, in standard deviations."""
        sizes = self._data.sizes
        gains = self._expected_score(np.zeros(sizes.sum()))[1] * sizes.repeat(sizes)
        return gains / (gains.std() or 1.0)

    def _regression(self, used: np.ndarray, ridge: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The slopes, and [columns, documents] of how far each document has moved them by chance.

        The hypotheses of one list are not independent, and neither are the lists of one document.
        """
        values, gains, data = self._tamed[used], self._gains, self._data
        products = values @ values.T + ridge * np.eye(len(values))
        inverse = np.linalg.pinv(products, rcond=1e-10, hermitian=True)
        slopes = inverse @ (values @ gains)
        errors = np.add.reduceat(values * (gains - slopes @ values), data.starts, 1)
        return slopes, inverse @ np.array([np.bincount(data.units, row) for row in errors])

    def fit(self, used: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Weights for the columns where `used` is true, and 0 for the rest."""
        weights = self._solve(used, start)
        if self._length_column is not None and used[self._length_column]:
            weights[self._length_column] = self._neutral_length_weight(weights, self._length_column)
        return weights * self._scale

    def _solve(self, used: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        """In units of each column's spread."""

        def objective(values: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
            score, slopes = self._expected_score(weights @ values)
            return score - _PENALTY * weights @ weights / 2, values @ slopes - _PENALTY * weights

        weights = np.zeros(len(used)) if start is None else start * self._spread * used
        has_outliers = self._values is not self._tamed
        for values in (self._tamed, self._values) if has_outliers else (self._values,):
            weights[used] = _maximise(
                partial(objective, values[used]), weights[used], self._penalties[used]
            )
        return weights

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


def _maximise(objective: Objective, start: np.ndarray, not_negative: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize  # Only tuning has to wait for this import.

    def negated(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point)
        return -value, -gradient

    if not len(start):
        return start
    options = {"maxiter": _MAX_STEPS, "gtol": _LEAST_SLOPE, "ftol": _LEAST_RELATIVE_GAIN}
    bounds = [(0 if is_bound else None, None) for is_bound in not_negative]
    return minimize(negated, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
