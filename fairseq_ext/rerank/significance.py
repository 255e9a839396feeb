"""The paired bootstrap (Koehn, 2004): would the difference hold on other sentences like these?"""

from dataclasses import dataclass

import numpy as np

from fairseq_ext.rerank.metrics import Metric

RESAMPLES = 1000
_DRAWS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Comparison:
    """Translations against the decoder in one metric. Intervals hold 95% of the resamples."""

    difference: float
    p_value: float
    difference_interval: tuple[float, float]
    decoder_interval: tuple[float, float]
    translations_interval: tuple[float, float]


def paired_bootstrap(
    metric: Metric, decoder: np.ndarray, translations: np.ndarray, *, seed: int = 1
) -> Comparison:
    """Both arrays are [sentences, metric.width]. The p-value is two-sided."""
    generator, count = np.random.default_rng(seed), len(decoder)
    step = max(1, _DRAWS_AT_ONCE // count)
    blocks = []
    for start in range(0, RESAMPLES, step):
        draws = generator.integers(count, size=(min(step, RESAMPLES - start), count))
        times = np.array([np.bincount(draw, minlength=count) for draw in draws], dtype=float)
        blocks.append([metric.scores(times @ decoder), metric.scores(times @ translations)])
    before, after = np.concatenate(blocks, axis=1)
    difference = metric.score(translations.sum(0)) - metric.score(decoder.sum(0))
    # Moved to a mean of 0, the resampled differences show what chance alone would give.
    by_chance = np.abs(after - before - (after - before).mean())
    p_value = (1 + int((by_chance >= abs(difference) - 1e-12).sum())) / (1 + RESAMPLES)
    return Comparison(
        difference, p_value, _interval(after - before), _interval(before), _interval(after)
    )


def _interval(scores: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(scores, [2.5, 97.5])
    return float(low), float(high)
