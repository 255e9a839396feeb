"""Minimum error rate training (Och, 2003): the peer that `tune` is measured against.

Exact line search along each axis in turn, from the decoder's weights and from random restarts.
"""

import numpy as np

from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.tuning_set import TuningSet


def mert(data: TuningSet, metric: Metric, *, restarts: int = 4, seed: int = 1) -> np.ndarray:
    values = data.centred(data.values)
    spread = values.std(0)
    scale = np.divide(1, spread, where=spread > 0, out=0 * spread)
    # Short lists repeat their last row, which changes no pick: [lists, longest]
    steps = np.minimum(np.arange(data.sizes.max()), data.sizes[:, None] - 1)
    rows = data.starts[:, None] + steps
    values = (values * scale)[rows]
    generator = np.random.default_rng(seed)
    starts = [np.eye(len(scale))[0], *generator.normal(size=(restarts, len(scale)))]
    results = [_climb(values, data.statistics[rows], metric, start) for start in starts]
    return max(results, key=lambda result: result[0])[1] * scale


def _climb(
    values: np.ndarray, statistics: np.ndarray, metric: Metric, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    best, improved = -np.inf, True
    while improved:
        improved = False
        for axis in range(len(weights)):
            score, step = _line_search(values @ weights, values[..., axis], statistics, metric)
            if score > best + 1e-3:
                best, improved = score, True
                weights[axis] += step
    return best, weights


def _line_search(
    heights: np.ndarray, slopes: np.ndarray, statistics: np.ndarray, metric: Metric
) -> tuple[float, float]:
    """Walk each list's upper envelope from the left, noting where its pick changes."""
    lists = np.arange(len(heights))
    picks = np.where(slopes == slopes.min(1, keepdims=True), heights, -np.inf).argmax(1)
    first = statistics[lists, picks].sum(0)
    places, changes = [], []
    while len(lists):
        rise = slopes[lists] - slopes[lists, picks][:, None]
        drop = heights[lists, picks][:, None] - heights[lists]
        crossings = np.divide(drop, rise, where=rise > 1e-12, out=np.full(rise.shape, np.inf))
        place, successor = crossings.min(1), crossings.argmin(1)
        goes_on = np.isfinite(place)
        lists, picks, successor = lists[goes_on], picks[goes_on], successor[goes_on]
        places.append(place[goes_on])
        changes.append(statistics[lists, successor] - statistics[lists, picks])
        picks = successor
    order = np.argsort(np.concatenate(places))
    edges = np.concatenate(places)[order]
    if not len(edges):
        return metric.sign * metric.score(first), 0.0
    sums = np.vstack([first, first + np.concatenate(changes)[order].cumsum(0)])
    edges = np.concatenate([[edges[0] - 1], edges, [edges[-1] + 1]])
    scores = np.where(np.diff(edges) > 1e-9, metric.sign * metric.scores(sums), -np.inf)
    best = int(scores.argmax())
    return float(scores[best]), float(edges[best] + edges[best + 1]) / 2
