"""Which rows a table has, and their figures over all experiments and seeds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_ext.api.tables.study import Study
from fairseq_ext.errors import InputError, check_known, check_range, counted
from fairseq_ext.evaluation.tables.measuring import Entry, measure_rows
from fairseq_ext.evaluation.tables.table import (
    DECODER,
    ORACLE,
    SweepPoint,
    Table,
    describe_oracle,
)
from fairseq_ext.lists import merging
from fairseq_ext.lists.nbest import real_references
from fairseq_ext.tuning.columns import DECODER_SCORE, LENGTH
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.resampling import unit_of

logger = logging.getLogger(__name__)

_ALL = "All features"


@dataclass(frozen=True)
class _Ablation:
    """A row that is tuned without some features, and compared with the row `against`."""

    name: str
    left_out: Sequence[str]
    against: str


def tabulate_studies(
    studies: Sequence[Study],
    groups: Mapping[str, Sequence[str]],
    sizes: Sequence[int] | None,
    metrics: Sequence[Metric],
) -> Table:
    """Make the table from the studies, each of which gives a run for each of its seeds.

    The first metric picks the oracle.
    """
    first = studies[0]
    baseline = first.whole.baseline_name(first.experiment.fitted.tuning.get("baseline"))
    title = DECODER if baseline == merging.DECODER else f"{baseline}, not reranked"
    ablations, sizes = _ablations(list(first.features), groups, title), _sizes(studies, sizes)
    entries = [Entry(title), *(Entry(a.name, a.against) for a in ablations), Entry(ORACLE)]
    swept = [Entry("") for _ in range(2 * len(sizes))]  # For each size: reranked, and the oracle.
    for study in studies:
        work = counted(len(ablations), "row") + (" and the sweep" if sizes else "")
        logger.info(f"Tuning {work} on {study.experiment.valid.path} ...")
        for size, reranked, oracle in zip(sizes, swept[::2], swept[1::2], strict=True):
            picker = study.at_size(size)
            reranked.runs += picker.tuned()
            oracle.runs += picker.oracle(metrics[0], baseline)
        entries[0].runs += study.whole.baseline(baseline)
        for ablation, entry in zip(ablations, entries[1:-1], strict=True):
            columns = [column for name in ablation.left_out for column in study.features[name]]
            entry.runs += study.whole.tuned(columns)
        entries[-1].runs += study.whole.oracle(metrics[0], baseline)

    rows, judged = measure_rows(first.whole.test, entries + swept, metrics)
    scores = [row.scores for row in rows[len(entries) :]]
    counts = {len(real_references(nbest)) for nbest in judged}
    references = min(counts) if len(counts) == 1 else -1  # sacrebleu's sign for a varying number.
    units = {unit_of(nbest, line) for line, nbest in enumerate(judged)}
    return Table(
        rows[: len(entries)],
        {metric.name: metric.signature(references) for metric in metrics},
        len(judged),
        len(units) if any(nbest.document is not None for nbest in judged) else None,
        [*_notes(studies, groups), describe_oracle(metrics[0].label)],
        first.whole.tuner.metric.name,
        list(map(SweepPoint, sizes, scores[::2], scores[1::2])),
    )


def _ablations(
    features: list[str], groups: Mapping[str, Sequence[str]], baseline: str
) -> list[_Ablation]:
    for name, members in groups.items():
        if name in features:
            raise InputError(f"the group {name} has the name of a feature", "Give it another")
        for member in members:
            check_known("feature", member, features)
    rows = []
    if len(features) > 1:  # With one, these would repeat the rows below.
        rows.append(_Ablation("No feature", features, baseline))
        for name in features:
            rows.append(_Ablation(f"Only {name}", [n for n in features if n != name], baseline))
    rows.append(_Ablation(_ALL, (), baseline))
    left_out = {name: [name] for name in features} | dict(groups)
    return rows + [_Ablation(f"All but {name}", own, _ALL) for name, own in left_out.items()]


def _sizes(studies: Sequence[Study], given: Sequence[int] | None) -> list[int]:
    """Return the sweep's list sizes: those given, or the powers of 2 and the whole lists' size."""
    largest = max(study.largest_size for study in studies)
    if given is None:
        powers = {2**power for power in range(largest.bit_length())}
        return sorted(powers | {largest}) if largest > 1 else []
    for size in given:
        check_range("one of --sizes", size, 1, largest)
    return sorted(set(given))


def _notes(studies: Sequence[Study], groups: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the caption's sentences on how the rows were tuned."""
    picker, route = studies[0].whole, studies[0].experiment.route
    is_merged = any(name.startswith(merging.BY) for name in picker.tuner.names)
    base = "the decoder's score"
    if picker.tuner.systems:
        base = "the system's identity"
    elif is_merged:
        base = "each proposer's ranking"
    elif picker.tuner.names[0] != DECODER_SCORE:
        base = "the decoder's order"
    if LENGTH in picker.tuner.names:
        base += " and the length"
    notes = (
        [f"The lists are those of the route “{route}”."]
        if studies[0].experiment.fitted.routes
        else []
    )
    notes.append(
        f"Each reranked row is tuned for {picker.tuner.metric.label} on "
        f"{counted(len(picker.valid), 'validation sentence')}, where its score is cross-validated. "
        f"Beside its features it uses {base}."
    )
    notes += [
        f"“{n}” stands for {', '.join(own)}." for n, own in groups.items() if n != ", ".join(own)
    ]
    if len(studies) > 1 or len(picker.seeds) > 1:
        seeds = counted(len(picker.seeds), "tuning seed")
        sets = f"{len(studies)} sets of scored lists, each with " if len(studies) > 1 else ""
        notes.append(f"The runs are {sets}{seeds}.")
    return notes
