"""Evaluations as text or JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.result import Change, Evaluation, describe_test, opponent, side_names
from fairseq_ext.evaluation.significance import describe_p
from fairseq_ext.evaluation.summaries.layout import printable, table
from fairseq_ext.evaluation.tables.grid import main_grid
from fairseq_ext.evaluation.tables.table import table_of
from fairseq_ext.evaluation.tables.text import as_plain_text
from fairseq_ext.tuning.metrics import METRICS, format_score
from fairseq_ext.tuning.pools import SystemScore


def describe(result: Evaluation, examples: int, on_systems: str = "") -> str:
    """Return the tables and the verdict. `on_systems` stands under a pool's table."""
    baseline, translations = map(printable, side_names(result))
    rows = [_header(result), _scores(result, baseline, result.decoder)]
    rows.append(_scores(result, translations, result.translations))
    if result.ceilings:
        rows.append(_scores(result, "oracle", result.ceilings))
    parts = [
        *_examples(result, examples),
        system_table(result.systems, result.metric, "picked"),
        printable(on_systems) if result.systems else "",
        _domain_table(result),
        table(rows + _differences(result)),
        _method(result),
        _faults(result),
        _risks(result),
        _conclusion(result),
    ]
    return "\n\n".join(filter(None, parts))


def describe_several(results: Mapping[str, Evaluation], examples: int) -> str:
    first, sections = next(iter(results.values())), []
    for name, result in results.items():
        parts = [
            *_examples(result, examples),
            _domain_table(result),
            _faults(result),
            _risks(result),
            _conclusion(result),
        ]
        sections.append(f"{printable(name)}:\n" + "\n\n".join(filter(None, parts)))
    caution = "Each verdict below takes its file alone, so its p-values are not corrected."
    systems = system_table(first.systems, first.metric, "picked by the first")
    scores = as_plain_text(main_grid(table_of(results)))
    return "\n\n".join(filter(None, [systems, scores, caution, *sections]))


def as_json(results: Mapping[str, Evaluation], examples: int) -> str:
    """Return an evaluation as a JSON object, or for several files an object of them by name."""
    records = {name: result.to_dict() for name, result in results.items()}
    for name, result in results.items() if examples else ():
        records[name]["examples"] = [asdict(c) for c in _evenly_spaced(result.changes, examples)]
    return json.dumps(
        records if len(records) > 1 else records.popitem()[1], indent=2, ensure_ascii=False
    )


def system_table(systems: Mapping[str, SystemScore], metric: str, picked: str) -> str:
    rows = [["system", METRICS[metric].label, "lists", picked]]
    for name, row in systems.items():
        score = "" if row.score is None else format_score(row.score, metric)
        rows.append([printable(name), score, f"{row.lists:,}", f"{row.picked:,}"])
    return table(rows) if systems else ""


def _evenly_spaced(changes: list[Change], count: int) -> list[Change]:
    """Take changes in even steps from the biggest win to the biggest loss, or else the median."""
    count, last = min(count, len(changes)), len(changes) - 1
    if count == 1:
        return [changes[last // 2]]
    return [changes[round(step * last / (count - 1))] for step in range(count)]


def _examples(result: Evaluation, count: int) -> list[str]:
    shown = []
    for change in _evenly_spaced(result.changes, count):
        texts = {
            "source": change.source,
            "reference": change.reference,
            "baseline" if result.baseline or result.stand_in else "decoder": change.decoder,
            "translation": change.translation,
        }
        lines = [
            f"  {name:<12} {printable(text)}" for name, text in texts.items() if text is not None
        ]
        shown.append("\n".join([f"Line {change.line}: {result.describe_gain(change)}", *lines]))
    return shown


def _header(result: Evaluation) -> list[str]:
    count = counted(result.judged, "rated sentence" if result.unjudged else "sentence")
    others = f" of all {result.sentences:,}" if result.unjudged else ""
    first, *rest = result.labels.values()
    return [count, first, *(label + others for label in rest)]


def _scores(result: Evaluation, title: str, scores: Mapping[str, float]) -> list[str]:
    cells = (format_score(scores[name], name) if name in scores else "" for name in result.labels)
    return [title, *cells]


def _differences(result: Evaluation) -> list[list[str]]:
    if result.unfair:
        return []
    comparisons = result.comparisons.items()
    return [
        ["difference", *(format_score(each.difference, name, "+") for name, each in comparisons)],
        ["", *(describe_p(each.p_value) for _, each in comparisons)],
    ]


def _domain_table(result: Evaluation) -> str:
    metric = result.metric
    title = f"{result.labels[metric]} by domain"
    rows = [[title, "sentences", *map(printable, side_names(result)), "", ""]]
    for name, own in result.domains.items():
        scores = (format_score(score, metric) for score in (own.decoder, own.translations))
        gain = format_score(own.translations - own.decoder, metric, "+")
        rows.append([printable(name), f"{own.sentences:,}", *scores, gain, describe_p(own.p_value)])
    return table(rows) if result.domains and not result.unfair else ""


def _faults(result: Evaluation) -> str:
    rows = [list(map(printable, row)) for row in result.fault_rows()]
    return table(rows) if rows else ""


def _risks(result: Evaluation) -> str:
    return f"{table(result.risk.table())}\n\n{result.risk.describe()}" if result.risk else ""


def _method(result: Evaluation) -> str:
    signatures = [f"{label}: {result.signatures[name]}" for name, label in result.labels.items()]
    lines = [*signatures, describe_test(result), result.describe_oracle()]
    return "\n".join(map(printable, filter(None, lines)))


def _conclusion(result: Evaluation) -> str:
    changed = counted(len(result.changes), "translation differs", "translations differ")
    among = f"Among the {result.judged:,} with a score, " if result.unjudged else ""
    facts = [f"{among}{changed} from {opponent(result)}'s."]
    if outside := result.ranks.get(0):
        facts.append(f"{counted(outside, 'is not in its', 'are not in their')} list.")
    lines = [*result.notes, " ".join([*facts, result.describe_gap()]).strip(), result.verdict]
    return "\n".join(map(printable, lines))
