"""A table's figures as the cells and the words that a reader sees, in any format."""

from dataclasses import dataclass
from itertools import groupby

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.result import is_better
from fairseq_ext.evaluation.significance import SIGNIFICANCE_LEVEL
from fairseq_ext.evaluation.tables.table import Row, Score, Table
from fairseq_ext.tuning.metrics import METRICS, format_score


@dataclass(frozen=True)
class Grid:
    """A table's cells and caption, not yet escaped. A rule may part the `sections` of rows."""

    header: list[str]
    sections: list[list[list[str]]]
    caption: list[str]  # Its sentences.
    signatures: list[str]

    @property
    def rows(self) -> list[list[str]]:
        return [self.header, *(row for section in self.sections for row in section)]


def main_grid(table: Table) -> Grid:
    tuned_for = table.tuned_for if any(row.valid for row in table.rows) else None
    header = ["System", f"Valid {METRICS[tuned_for].label}"] if tuned_for else ["System"]
    for metric in table.signatures:
        header += [METRICS[metric].label, "p"]

    def cells(row: Row) -> list[str]:
        found = [row.name, _score(row.valid, tuned_for)] if tuned_for else [row.name]
        for metric, score in row.scores.items():
            p_value = _p_value(row.corrected_p_values.get(metric))
            if _is_clearly_worse(table, row, metric):
                p_value += " (worse)"
            found += [_score(score, metric), p_value]
        return found

    # A row that others are compared with heads their section.
    heads = {row.against for row in table.rows[1:] if row.against != table.rows[0].name} - {None}
    sections = groupby(table.rows, lambda row: row.name if row.name in heads else row.against)
    caption = [f"{_scores_of(table)}.", *_legend(table), *table.notes, table.describe_test()]
    rows = [list(map(cells, section)) for _, section in sections]
    return Grid(header, rows, list(filter(None, caption)), _signatures(table))


def sweep_grid(table: Table) -> Grid:
    labels = [METRICS[metric].label for metric in table.signatures]
    header = ["List size", *labels, *(f"Oracle {label}" for label in labels)]
    rows = []
    for point in table.sweep:
        scores = [*point.reranked.items(), *point.oracle.items()]
        rows.append([str(point.size), *(_score(score, metric) for metric, score in scores)])
    caption = [
        f"{_scores_of(table)}, with all features.",
        "A list keeps that many best hypotheses of each system in it. Features that depend on "
        "the list are computed anew, and the weights are tuned anew.",
    ]
    return Grid(header, [rows], caption, _signatures(table))


def _is_clearly_worse(table: Table, row: Row, metric: str) -> bool:
    """Whether the row's p-value is significant, and the row that it is against is the better."""
    if row.corrected_p_values.get(metric, 1.0) >= SIGNIFICANCE_LEVEL:
        return False
    other = next(each for each in table.rows if each.name == row.against)
    return is_better(metric, other.scores[metric].mean, row.scores[metric].mean)


def _scores_of(table: Table) -> str:
    runs = f", as the mean ± the standard deviation of {table.runs} runs" if table.runs > 1 else ""
    return f"Scores on {counted(table.sentences, 'test sentence')}{runs}"


def _legend(table: Table) -> list[str]:
    metrics = [METRICS[name] for name in table.signatures]
    notes = [f"A lower {each.label} is better." for each in metrics if not each.higher_is_better]
    if "bleu+chrf" in (table.tuned_for, *table.signatures):
        notes.append("BLEU+chrF is the mean of the two.")
    return notes


def _signatures(table: Table) -> list[str]:
    return [f"{METRICS[metric].label}: {text}" for metric, text in table.signatures.items()]


def _score(score: Score | None, metric: str) -> str:
    if score is None:
        return ""
    figures = [score.mean] if score.deviation is None else [score.mean, score.deviation]
    return " ± ".join(format_score(figure, metric) for figure in figures)


def _p_value(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
