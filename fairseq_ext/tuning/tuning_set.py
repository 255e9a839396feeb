"""The tuning lists as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.faults.demerits import Demerits
from fairseq_ext.lists.nbest import NBestList, is_blocked, is_unfinished, with_filled_references
from fairseq_ext.tuning.columns import ScoredList, weighted_sums
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.pools import pool_order
from fairseq_ext.tuning.resampling import numbered, unit_of
from fairseq_ext.tuning.risk import as_input

_OUTLIER_RANGES = 4  # How far from its list's median a value may lie, in usual ranges of a list.


@dataclass
class TuningSet:
    """The tuning lists as arrays, with all hypotheses end to end. No list is empty."""

    values: np.ndarray  # [hypotheses, columns]
    statistics: np.ndarray  # [hypotheses, metric.width]
    sizes: np.ndarray  # [lists]
    places: np.ndarray  # [hypotheses], the index of each in its own list
    systems: np.ndarray  # [hypotheses]
    lines: np.ndarray  # [lists], the index of each among all that were given
    units: np.ndarray  # [lists], the number of each one's document
    domains: np.ndarray  # [lists]
    demerits: np.ndarray  # [hypotheses]. Only those with the fewest in their list can be picked.
    means: np.ndarray  # [lists, columns], as a risk reads them, over the unscored hypotheses too

    @cached_property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    def select(self, lists: np.ndarray) -> "TuningSet":
        """The lists where a mask is true."""
        rows = lists.repeat(self.sizes)
        return TuningSet(
            self.values[rows],
            self.statistics[rows],
            self.sizes[lists],
            self.places[rows],
            self.systems[rows],
            self.lines[lists],
            self.units[lists],
            self.domains[lists],
            self.demerits[rows],
            self.means[lists],
        )

    @cached_property
    def is_eligible(self) -> np.ndarray:
        return self.demerits == self.per_list(np.minimum, self.demerits)

    def only_eligible(self) -> "TuningSet":
        """The hypotheses among which weights decide."""
        rows = self.is_eligible
        if rows.all():
            return self
        names = ("values", "statistics", "places", "systems", "demerits")
        kept = {name: getattr(self, name)[rows] for name in names}
        return replace(self, sizes=np.add.reduceat(rows.astype(int), self.starts), **kept)

    def best_rows(self, scores: np.ndarray) -> np.ndarray:
        """The row of each list's highest score, the earlier on a tie."""
        best = np.flatnonzero(scores == self.per_list(np.maximum, scores))
        return best[np.searchsorted(best, self.starts)]

    def picks(self, weights: np.ndarray) -> np.ndarray:
        sums = weighted_sums(self.values, weights)
        return self.best_rows(np.where(self.is_eligible, sums, -np.inf))

    def baseline_picks(self) -> np.ndarray:
        """Return the row that column 0 alone picks in each list, whatever its faults."""
        return self.best_rows(self.values[:, 0])

    def per_list(self, reduction: np.ufunc, rows: np.ndarray) -> np.ndarray:
        """Reduce over each list, and give the result to each of its rows."""
        return reduction.reduceat(rows, self.starts).repeat(self.sizes, axis=0)

    def centred(self, rows: np.ndarray) -> np.ndarray:
        """Subtract each list's mean from its rows, since only differences in a list matter.

        A column that is constant in a list comes out as exactly 0.
        """
        rows = rows - rows[self.starts].repeat(self.sizes, axis=0)
        return rows - (self.per_list(np.add, rows).T / self.sizes.repeat(self.sizes)).T

    def without_outliers(self) -> np.ndarray:
        """Return `values`, with those that lie far from the rest of their list clipped.

        The array is copied only if there are such values.
        """
        ranges = np.maximum.reduceat(self.values, self.starts)
        ranges -= np.minimum.reduceat(self.values, self.starts)
        values = self.values
        for column, spans in enumerate(ranges.T):
            usual = np.quantile(spans[spans > 0], 0.75, method="lower") if spans.any() else 0.0
            limit = _OUTLIER_RANGES * usual
            for index in np.flatnonzero(spans > limit):
                values = values.copy() if values is self.values else values
                rows = values[self.starts[index] :][: self.sizes[index], column]
                middle = np.quantile(rows, 0.5, method="higher")
                rows[:] = rows.clip(middle - limit, middle + limit)
        return values


def tuning_set(
    scored: Iterable[ScoredList],
    names: Sequence[str],
    metric: Metric,
    *,
    is_pool: bool = False,
    allow_faults: bool = False,
) -> TuningSet:
    """Gather scored lists into a `TuningSet`.

    What has nothing to teach is left out: blank references, and blocked or unscored hypotheses.
    """
    values, statistics, places, systems, lines, units, domains = [], [], [], [], [], [], []
    demerits: list[int] = []
    means = []
    for line, item in enumerate(scored):
        nbest = with_filled_references(item.nbest) if metric.needs_references else item.nbest
        usable = _finished(item.nbest).intersection(metric.judged(item.nbest))
        if nbest is None or (metric.is_given and not usable):
            continue
        order = pool_order(nbest) if is_pool else range(len(nbest.hypotheses))
        kept = [index for index in order if index in usable]
        hypotheses = [nbest.hypotheses[index] for index in kept]
        statistics.append(metric.choice_statistics(replace(nbest, hypotheses=hypotheses)))
        matrix = item.matrix(names) if kept else np.zeros((1, len(names)))
        values.append(matrix[kept or [0]])
        means.append([as_input(*pair).mean() for pair in zip(names, matrix.T, strict=True)])
        places += kept or [0]
        demerits += list(map(Demerits(item.nbest, allow_faults).of, kept)) or [0]
        systems += [hypothesis.system for hypothesis in hypotheses] or [None]
        lines.append(line)
        units.append(unit_of(nbest, line))
        domains.append(nbest.domain)
    if not values:
        raise InputError("no list has anything to teach", "Check that the references are not blank")
    return TuningSet(
        np.concatenate(values),
        np.concatenate(statistics),
        np.array([len(rows) for rows in values]),
        np.array(places),
        np.array(systems, dtype=object),
        np.array(lines),
        numbered(units),
        np.array(domains, dtype=object),
        np.array(demerits),
        np.array(means),
    )


def _finished(nbest: NBestList) -> set[int]:
    """Return the indices of hypotheses neither blocked nor unfinished, or else the least bad."""
    marks = [(is_blocked(each), is_unfinished(each)) for each in nbest.hypotheses]
    least = min(marks, default=None)
    return {index for index, own in enumerate(marks) if own == least}
