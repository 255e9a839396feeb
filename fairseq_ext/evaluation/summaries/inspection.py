"""What `inspect` found in a file of lists, as text or JSON."""

import json
from dataclasses import asdict

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.inspection import Inspection
from fairseq_ext.evaluation.summaries.layout import printable, table
from fairseq_ext.evaluation.summaries.results import system_table
from fairseq_ext.evaluation.surveying import Survey
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.tuning.metrics import format_score, get_metric, unit
from fairseq_ext.tuning.metrics.base import Metric

_SHOWN_COLUMNS = 20


def as_json(result: Inspection, survey: Survey | None, file: NBestFile) -> str:
    about: dict[str, object] = {"format": file.format, "missing_ids": file.missing_ids}
    about["survey"] = survey.to_dict() if survey else None
    return json.dumps(about | asdict(result), indent=2)


def describe(result: Inspection, survey: Survey | None, file: NBestFile) -> str:
    facts = {"format": file.format, **_facts(result)}
    if file.missing_ids:
        facts["missing ids"] = f"{file.missing_ids:,}"
    parts = [table(list(facts.items()), align="left")]
    if survey:
        parts.append(_survey(survey))
    if result.metric is None:
        parts.append("Give --reference or --target-scores to see the headroom.")
    else:
        parts.append(system_table(result.systems, result.metric, "the oracle's pick"))
        parts.append(_headroom(result, get_metric(result.metric)))
    signs = list(map(printable, result.misalignment))
    if not signs and (result.length_ratio is not None or result.systems):
        signs.append("Nothing suggests that the files are out of line.")
    return "\n".join(["\n\n".join(filter(None, parts)), *signs])


def _survey(survey: Survey) -> str:
    rows = [list(map(printable, row)) for row in survey.table()]
    numbers = table([row[:-1] for row in rows]).split("\n")
    lines = [f"{start}  {row[-1]}".rstrip() for start, row in zip(numbers, rows, strict=True)]
    note = "Agreement is the mean chrF against the others. The picks are those of `rerank` alone."
    reviews = [printable(f"  line {each.line}: {each.reasons}") for each in survey.reviews[:10]]
    return "\n".join([*lines, "", note, " ".join(survey.describe()), *reviews])


def _facts(result: Inspection) -> dict[str, str]:
    sizes = f"{result.smallest_list:,}"
    if result.largest_list > result.smallest_list:
        sizes += f" to {result.largest_list:,}, mean {result.hypotheses / result.lists:.1f}"
    scores = "yes" if result.scored_lists else "none, so the first hypothesis is its pick"
    if result.unsorted_lists:
        scores += f"; in {counted(result.unsorted_lists, 'list')} the best is not the first"
    columns = printable(", ".join(result.columns[:_SHOWN_COLUMNS])) or "none"
    if len(result.columns) > _SHOWN_COLUMNS:
        columns += f" and {len(result.columns) - _SHOWN_COLUMNS:,} more"
    facts = {
        "lists": f"{result.lists:,}",
        "hypotheses": f"{result.hypotheses:,}",
        "list size": sizes,
        "duplicates": f"{result.duplicates:,} ({result.duplicates / (result.hypotheses or 1):.1%})",
        "empty hypotheses": f"{result.empty_hypotheses:,}",
    }
    if not result.systems:
        facts["decoder scores"] = scores
    elif result.metric is None:
        facts["systems"] = printable(", ".join(result.systems))
    return facts | {"columns": columns}


def _headroom(result: Inspection, metric: Metric) -> str:
    decoder, oracle = result.oracle_curve[1], result.oracle_curve[max(result.oracle_curve)]
    rows = [["list size", f"oracle {metric.label}", ""]]
    baseline = printable(result.baseline or "decoder")
    for size, score in result.oracle_curve.items():
        gain = format_score(score - decoder, metric.name, "+") if size > 1 else baseline
        if not result.systems or size in (1, max(result.oracle_curve)):  # Systems have no order.
            rows.append([f"{size:,}", format_score(score, metric.name), gain])
    gap = f"{format_score(abs(oracle - decoder), metric.name)} {unit(metric.name)}"
    notes = [
        f"A perfect reranker would gain {gap}; a real one gets a part of that."
        if metric.sign * (oracle - decoder) > 0
        else "No reranker can gain anything on these lists."
    ]
    if result.length_ratio is not None:
        change = result.length_ratio - 1
        notes.append(
            f"The {'baseline' if result.baseline else 'decoder'}'s output is {abs(change):.1%} "
            f"{'longer' if change > 0 else 'shorter'} than the references."
        )
    return "\n".join([table(rows), "", *notes])
