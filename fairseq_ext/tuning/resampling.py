"""How much a corpus score would vary on other sentences or documents of the same kind."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.tuning.metrics.base import Metric

RESAMPLES = 1000
_DRAWS_AT_ONCE = 2_000_000


def unit_of(nbest: NBestList, line: int) -> Hashable:
    """Return the unit that a list is resampled with: its document, or else its own line.

    Sentences of one document are not independent, so they are resampled together.
    """
    return line if nbest.document is None else (nbest.domain, nbest.document)


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the keys from 0, so that equal keys get equal numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)


def shown_domains(domains: Iterable[str | None], most: int = 30) -> list[str]:
    """Return the names of the `most` largest domains, or none if there is only one domain."""
    counts = Counter(filter(None, domains))
    return sorted(name for name, _ in counts.most_common(most)) if len(counts) > 1 else []


def sums_by_unit(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    units = np.unique(units, return_inverse=True)[1]
    return np.stack([np.bincount(units, column) for column in rows.T], axis=1)


def bootstrap(
    metric: Metric, first: np.ndarray, second: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Score two sets of statistics on the same resamples, as in Koehn (2004): [2, resamples]."""
    count, scores = len(first), []
    for rows in block_sizes(RESAMPLES, count):
        draws = generator.integers(count, size=(rows, count))
        times = np.array([np.bincount(draw, minlength=count) for draw in draws], dtype=float)
        scores.append([metric.scores(times @ first), metric.scores(times @ second)])
    return np.concatenate(scores, axis=1)


def block_sizes(total: int, width: int) -> Iterator[int]:
    """Cut `total` rows of random draws into blocks that fit in memory."""
    step = max(1, _DRAWS_AT_ONCE // (width or 1))
    return (min(step, total - start) for start in range(0, total, step))


def interval(scores: np.ndarray) -> tuple[float, float]:
    """The range that holds 95% of the resamples' scores."""
    low, high = np.percentile(scores, [2.5, 97.5])
    return float(low), float(high)
