"""From each row's picks in each run to its scores and p-values."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.significance import compare_statistics
from fairseq_ext.evaluation.tables.table import Row, Score, with_correction
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.resampling import numbered, unit_of


@dataclass(frozen=True)
class Picks:
    """What one run of a row chose in each test list, and its score on the validation lists."""

    hypotheses: list[Hypothesis]
    valid: float | None = None


@dataclass
class Entry:
    """A row that has yet to be measured. All rows have the same number of runs."""

    name: str
    against: str | None = None
    runs: list[Picks] = field(default_factory=list)


def measure_rows(
    lists: Sequence[NBestList], entries: Sequence[Entry], metrics: Sequence[Metric]
) -> tuple[list[Row], list[NBestList]]:
    """Return a row for each entry, and the lists in which the first metric could judge them all."""
    picks = zip(*(run.hypotheses for entry in entries for run in entry.runs), strict=True)
    joined = [replace(n, hypotheses=list(own)) for n, own in zip(lists, picks, strict=True)]
    # People's scores may be sparse, and means over different sentences cannot be compared.
    joined = [n for n in joined if len(metrics[0].judged(n)) == len(n.hypotheses)]
    if not joined:
        raise InputError("no test list has a score for every row's pick", "Give more target scores")
    units = numbered(unit_of(nbest, line) for line, nbest in enumerate(joined))
    places = {entry.name: place for place, entry in enumerate(entries)}
    rows = [Row(entry.name, {}, entry.against, valid=_valid_score(entry)) for entry in entries]
    for metric in metrics:
        metric.prepare(joined)
        statistics = np.stack([metric.statistics(nbest) for nbest in joined], axis=1)
        statistics = statistics.reshape(len(entries), -1, len(joined), metric.width)
        # Runs translate the same sentences, so they are no further evidence: a sentence's runs
        # change sides together.
        pooled = statistics.sum(1)  # [rows, sentences, width]
        for place, row in enumerate(rows):
            row.scores[metric.name] = Score(metric.scores(statistics[place].sum(1)).tolist())
            if row.against:
                both = pooled[places[row.against]], pooled[place]
                row.p_values[metric.name] = compare_statistics(metric, *both, units).p_value
    return with_correction(rows), joined


def _valid_score(entry: Entry) -> Score | None:
    scores = [run.valid for run in entry.runs if run.valid is not None]
    return Score(scores) if len(scores) == len(entry.runs) else None
