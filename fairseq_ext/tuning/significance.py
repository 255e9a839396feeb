"""Whether a difference between two sets of translations is more than chance."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.tuning.metrics.base import Metric

TEST = "paired approximate randomization"
SIGNIFICANCE_LEVEL = 0.05
RESAMPLES, TRIALS = 1000, 10_000
_MANY_UNITS = 50_000  # Beyond that, the test takes only as many trials as there are resamples.
_DRAWS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Comparison:
    """Translations against the baseline in one metric. Intervals hold 95% of the resamples."""

    difference: float
    p_value: float
    difference_interval: tuple[float, float]
    decoder_interval: tuple[float, float]
    translations_interval: tuple[float, float]


def unit_of(nbest: NBestList, line: int) -> Hashable:
    """Sentences of one document are not independent, so they are resampled together."""
    return line if nbest.document is None else (nbest.domain, nbest.document)


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Equal keys get equal numbers, from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)


def compare_statistics(
    metric: Metric,
    baseline: np.ndarray,
    translations: np.ndarray,
    units: np.ndarray | None = None,
    *,
    seed: int = 1,
) -> Comparison:
    """Both arrays are [sentences, metric.width]. `units` has the number of each one's document."""
    if units is not None:
        baseline, translations = _sums_by_unit(baseline, units), _sums_by_unit(translations, units)
    generator = np.random.default_rng(seed)
    before, after = _bootstrap(metric, baseline, translations, generator)
    difference = metric.score(translations.sum(0)) - metric.score(baseline.sum(0))
    p_value = _randomization(metric, baseline, translations, abs(difference), generator)
    return Comparison(difference, p_value, *map(_interval, (after - before, before, after)))


def _sums_by_unit(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    units = np.unique(units, return_inverse=True)[1]
    return np.stack([np.bincount(units, column) for column in rows.T], axis=1)


def _randomization(
    metric: Metric,
    first: np.ndarray,
    second: np.ndarray,
    observed: float,
    generator: np.random.Generator,
) -> float:
    """The two-sided p-value of Riezler and Maxwell (2005), from swapping the sides of some units.

    Unlike the bootstrap's, it holds for any number of units. A tie counts for chance.
    """
    changes = (second - first)[(second != first).any(1)]
    trials, as_large = TRIALS if len(changes) <= _MANY_UNITS else RESAMPLES, 0
    for rows in _blocks(trials, len(changes)):
        swapped = generator.integers(2, size=(rows, len(changes)), dtype=np.uint8) @ changes
        by_chance = metric.scores(second.sum(0) - swapped) - metric.scores(first.sum(0) + swapped)
        as_large += int((np.abs(by_chance) >= observed * (1 - 1e-9) - 1e-13).sum())
    return (1 + as_large) / (1 + trials)


def _bootstrap(
    metric: Metric, first: np.ndarray, second: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """[2, resamples], as in Koehn (2004)."""
    count, blocks = len(first), []
    for rows in _blocks(RESAMPLES, count):
        draws = generator.integers(count, size=(rows, count))
        times = np.array([np.bincount(draw, minlength=count) for draw in draws], dtype=float)
        blocks.append([metric.scores(times @ first), metric.scores(times @ second)])
    return np.concatenate(blocks, axis=1)


def _blocks(total: int, width: int) -> Iterator[int]:
    step = max(1, _DRAWS_AT_ONCE // (width or 1))
    return (min(step, total - start) for start in range(0, total, step))


def _interval(scores: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(scores, [2.5, 97.5])
    return float(low), float(high)


def describe_p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
