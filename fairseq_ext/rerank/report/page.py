"""The report's text and tables. Whatever comes from a user's file goes through `escape`."""

import re
from difflib import SequenceMatcher
from html import escape

from fairseq_ext.rerank.evaluation import (
    SIGNIFICANCE_LEVEL,
    Change,
    Evaluation,
    describe_p,
    format_score,
)
from fairseq_ext.rerank.metrics import get_metric
from fairseq_ext.rerank.report.charts import oracle_chart, rank_chart
from fairseq_ext.rerank.report.style import STYLE
from fairseq_ext.rerank.significance import RESAMPLES
from fairseq_ext.rerank.words import WORD

_SHOWN_CHANGES = 10
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_report(result: Evaluation, translations_name: str, lists_name: str) -> str:
    label = result.labels[result.metric]
    wins = [change for change in result.changes if change.gain > 0]
    losses = [change for change in reversed(result.changes) if change.gain < 0]
    facts = (
        f"{len(result.changes):,} of {result.sentences:,} translations differ from the decoder's: "
        f"{len(wins):,} are better and {len(losses):,} worse by sentence {label}."
    )
    curve = oracle_chart(
        result.oracle_curve,
        result.translations[result.metric],
        lambda score: format_score(score, result.metric),
    )
    signatures = "<br>".join(
        f"{result.labels[name]}: {escape(text)}" for name, text in result.signatures.items()
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Reranking report: {_name(translations_name)}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Reranking report</h1>
<p class="note">{_name(translations_name)} against the decoder's picks from {_name(lists_name)}</p>
<section id="verdict" class="{_tone(result, result.metric)}">
<p>{escape(result.verdict)}</p>
<p>{facts} {result.describe_gap()}</p>
</section>
<h2>Scores</h2>
<p class="note">With 95% confidence intervals from {RESAMPLES:,} paired bootstrap resamples.
The oracle takes the best sentence {label} of each list.</p>
<div class="scroll">{_score_table(result)}</div>
<div class="charts">
<section><h2>Headroom</h2>
<p class="note">The oracle's {label} against list size.</p>{curve}</section>
<section><h2>Ranks picked</h2>
<p class="note">How many translations came from each part of their list.</p>
{rank_chart(result.ranks, max(result.oracle_curve))}</section>
</div>
{_changes("wins", wins, result)}
{_changes("losses", losses, result)}
<footer>{signatures}</footer>
</body>
</html>
"""


def _name(path: str) -> str:
    return escape(path.encode(errors="replace").decode())  # A file name need not be Unicode.


def _tone(result: Evaluation, name: str) -> str:
    comparison = result.comparisons[name]
    if comparison.p_value >= SIGNIFICANCE_LEVEL or not result.is_testable:
        return ""
    return "good" if get_metric(name).sign * comparison.difference > 0 else "bad"


def _score_table(result: Evaluation) -> str:
    def cell(name: str, score: float, interval: tuple[float, float], sign: str = "") -> str:
        value, low, high = (format_score(number, name, sign) for number in (score, *interval))
        return f"{value}<small>{low} to {high}</small>"

    rows = []
    for name, comparison in result.comparisons.items():
        direction = "higher" if get_metric(name).higher_is_better else "lower"
        difference = cell(name, comparison.difference, comparison.difference_interval, "+")
        rows.append(
            f'<tr><th scope="row">{result.labels[name]} <small>{direction} is better</small></th>'
            f"<td>{cell(name, result.decoder[name], comparison.decoder_interval)}</td>"
            f"<td>{cell(name, result.translations[name], comparison.translations_interval)}</td>"
            f'<td class="{_tone(result, name)}">{difference}</td>'
            f"<td>{escape(describe_p(comparison.p_value))}</td>"
            f"<td>{format_score(result.oracle[name], name)}</td></tr>"
        )
    titles = ("Metric", "Decoder", "Translations", "Difference", "Significance", "Oracle")
    head = "".join(f'<th scope="col">{title}</th>' for title in titles)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _changes(kind: str, changes: list[Change], result: Evaluation) -> str:
    articles = [_change(change, result) for change in changes[:_SHOWN_CHANGES]]
    body = "\n".join(articles) or '<p class="note">There are none.</p>'
    return f'<section id="{kind}"><h2>Biggest {kind}</h2>\n{body}</section>'


def _change(change: Change, result: Evaluation) -> str:
    decoder, translation = mark_differences(change.decoder, change.translation)
    texts = {
        "Source": change.source and escape(change.source),
        "Reference": change.reference and escape(change.reference),
        "Decoder": decoder,
        "Translation": translation,
    }
    rows = "".join(
        f'<dt>{title}</dt><dd dir="auto" lang="" translate="no">{text}</dd>'
        for title, text in texts.items()
        if text is not None
    )
    return (
        f'<article><h3>Line {change.line}: <span class="{"good" if change.gain > 0 else "bad"}">'
        f"{result.describe_gain(change)}</span></h3><dl>{rows}</dl></article>"
    )


def mark_differences(before: str, after: str) -> tuple[str, str]:
    """Both texts as HTML, with the words that the other lacks in <del> and <ins>."""
    old, new = list(WORD.finditer(before)), list(WORD.finditer(after))
    matcher = SequenceMatcher(None, [w[0] for w in old], [w[0] for w in new], autojunk=False)
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    return (
        _wrap(before, [old[edit[1] : edit[2]] for edit in edits], "del"),
        _wrap(after, [new[edit[3] : edit[4]] for edit in edits], "ins"),
    )


def _wrap(text: str, runs: list[list[re.Match[str]]], tag: str) -> str:
    html, done = "", 0
    for words in filter(None, runs):
        start, end = words[0].start(), words[-1].end()
        html += f"{escape(text[done:start])}<{tag}>{escape(text[start:end])}</{tag}>"
        done = end
    return html + escape(text[done:])
