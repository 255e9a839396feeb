"""Whether a difference between two sets of translations is more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.resampling import RESAMPLES, block_sizes, bootstrap, interval, sums_by_unit

TEST = "paired approximate randomization"
SIGNIFICANCE_LEVEL = 0.05
TRIALS = 10_000
_MANY_UNITS = 50_000  # Beyond that, the test takes only as many trials as there are resamples.


@dataclass(frozen=True)
class Comparison:
    """Translations against the baseline in one metric. Intervals hold 95% of the resamples."""

    difference: float
    p_value: float
    difference_interval: tuple[float, float]
    decoder_interval: tuple[float, float]
    translations_interval: tuple[float, float]


def compare_statistics(
    metric: Metric,
    baseline: np.ndarray,
    translations: np.ndarray,
    units: np.ndarray | None = None,
    *,
    seed: int = 1,
) -> Comparison:
    """Test the difference between two sets of translations, and find its intervals.

    Both arrays are [sentences, metric.width]. `units` has the number of each one's document.
    """
    if units is not None:
        baseline, translations = sums_by_unit(baseline, units), sums_by_unit(translations, units)
    generator = np.random.default_rng(seed)
    before, after = bootstrap(metric, baseline, translations, generator)
    difference = metric.score(translations.sum(0)) - metric.score(baseline.sum(0))
    p_value = _randomization(metric, baseline, translations, abs(difference), generator)
    return Comparison(difference, p_value, *map(interval, (after - before, before, after)))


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
    for rows in block_sizes(trials, len(changes)):
        swapped = generator.integers(2, size=(rows, len(changes)), dtype=np.uint8) @ changes
        by_chance = metric.scores(second.sum(0) - swapped) - metric.scores(first.sum(0) + swapped)
        as_large += int((np.abs(by_chance) >= observed * (1 - 1e-9) - 1e-13).sum())
    return (1 + as_large) / (1 + trials)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values by the method of Holm (1979), which holds however the tests are related.

    The chance that any true null hypothesis gets a corrected value under a level is under it too.
    """
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def describe_p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
