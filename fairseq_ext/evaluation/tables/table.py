"""The figures of a table for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.result import Evaluation
from fairseq_ext.evaluation.significance import TEST, holm

DECODER, ORACLE = "Decoder", "Oracle"


@dataclass(frozen=True)
class Score:
    """A corpus score in each run."""

    runs: Sequence[float]

    @property
    def mean(self) -> float:
        return fmean(self.runs)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation, which one run does not have."""
        return stdev(self.runs) if len(self.runs) > 1 else None


@dataclass(frozen=True)
class Row:
    """A way to translate. Its test `scores` and p-values are by metric name.

    The p-values are those of its difference from the row that `against` names.
    `valid` is its cross-validated score in the metric that it was tuned for.
    """

    name: str
    scores: dict[str, Score]
    against: str | None = None
    p_values: dict[str, float] = field(default_factory=dict)
    corrected_p_values: dict[str, float] = field(default_factory=dict)
    valid: Score | None = None


@dataclass(frozen=True)
class SweepPoint:
    """The scores, by metric name, with `size` hypotheses from each proposer."""

    size: int
    reranked: dict[str, Score]
    oracle: dict[str, Score]


@dataclass(frozen=True)
class Table:
    """Rows from the baseline to the oracle, with the metrics' signatures by name.

    `notes` say how the rows were made, and `tuned_for` names the metric of their `valid` scores.
    `documents` is their number, if the test went by document.
    """

    rows: list[Row]
    signatures: dict[str, str]
    sentences: int
    documents: int | None = None
    notes: list[str] = field(default_factory=list)
    tuned_for: str | None = None
    sweep: list[SweepPoint] = field(default_factory=list)

    @property
    def runs(self) -> int:
        return max(len(score.runs) for score in self.rows[0].scores.values())

    def describe_test(self) -> str:
        """Say what the p-values compare, and how they were found."""
        if not (compared := [row for row in self.rows if row.p_values]):
            return ""
        units = "sentences" if self.documents is None else counted(self.documents, "document")
        first, *others = dict.fromkeys(row.against for row in compared)
        against = f"“{first}”" + "".join(
            f", and in the rows below “{name}” against that" for name in others
        )
        text = f"p is against {against}. It is two-sided, from {TEST} over {units}"
        if self.runs > 1:
            text += " with the runs pooled"
        if len(compared) > 1:
            text += f", and corrected for a metric's {len(compared)} comparisons by Holm's method"
        return f"{text}."


def with_correction(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with their corrected p-values. A metric's comparisons are one family."""
    corrected: list[dict[str, float]] = [{} for _ in rows]
    for metric in rows[0].scores:
        places = [place for place, row in enumerate(rows) if metric in row.p_values]
        p_values = holm([rows[place].p_values[metric] for place in places])
        for place, p_value in zip(places, p_values, strict=True):
            corrected[place][metric] = p_value
    return [replace(row, corrected_p_values=own) for row, own in zip(rows, corrected, strict=True)]


def table_of(results: Mapping[str, Evaluation]) -> Table:
    """Return the table of several outputs, by name, that were evaluated on the same lists."""

    def once(scores: Mapping[str, float]) -> dict[str, Score]:
        return {metric: Score([score]) for metric, score in scores.items()}

    first = next(iter(results.values()))
    rows, notes = [Row(first.baseline or DECODER, once(first.decoder))], []
    for name, result in results.items():
        row = Row(name, once(result.translations))
        if not result.unfair:
            p_values = {metric: each.p_value for metric, each in result.comparisons.items()}
            row = replace(row, against=rows[0].name, p_values=p_values)
        rows.append(row)
    rows.append(Row(ORACLE, once(first.oracle)))
    if any(result.unjudged for result in results.values()):
        notes.append(f"The {first.labels[first.metric]} leaves out the sentences that have none.")
    notes.append(describe_oracle(first.labels[first.metric]))
    return Table(with_correction(rows), first.signatures, first.sentences, first.documents, notes)


def describe_oracle(label: str) -> str:
    return f"The oracle takes each list's best hypothesis by its {label}."
