"""A table's figures as CSV: unrounded, and one in each cell."""

import csv
import io
from collections.abc import Mapping, Sequence

from fairseq_ext.evaluation.summaries.layout import printable
from fairseq_ext.evaluation.tables.table import Score, Table

Record = dict[str, str | float | None]


def main_csv(table: Table) -> str:
    records = []
    for row in table.rows:
        record: Record = {"system": row.name, "against": row.against}
        if table.tuned_for:
            record |= _figures(f"valid_{table.tuned_for}", row.valid)
        for metric, score in row.scores.items():
            record |= _figures(metric, score)
            record[f"{metric}_p"] = row.p_values.get(metric)
            record[f"{metric}_p_holm"] = row.corrected_p_values.get(metric)
        records.append(record)
    return _as_csv(records, table)


def sweep_csv(table: Table) -> str:
    records = []
    for point in table.sweep:
        record: Record = {"size": point.size}
        for metric in table.signatures:
            record |= _figures(metric, point.reranked[metric])
            record |= _figures(f"oracle_{metric}", point.oracle[metric])
        records.append(record)
    return _as_csv(records, table)


def _figures(name: str, score: Score | None) -> Record:
    return {name: score.mean if score else None, f"{name}_sd": score.deviation if score else None}


def _as_csv(records: Sequence[Record], table: Table) -> str:
    signatures = {f"{metric}_signature": text for metric, text in table.signatures.items()}
    shared: Mapping[str, str | int] = {"runs": table.runs, **signatures}
    writer = csv.writer(text := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*records[0], *shared])
    for record in records:
        writer.writerow(map(_cell, [*record.values(), *shared.values()]))
    return text.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
