"""An evaluation as one HTML page that needs no script and no other file."""

from collections import Counter
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from rapidfuzz.distance import Indel
from regex import Match

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.report.paths import PathShortener
from fairseq_ext.evaluation.result import (
    Evaluation,
    Explanation,
    describe_test,
    opponent,
    side_names,
)
from fairseq_ext.evaluation.significance import SIGNIFICANCE_LEVEL, describe_p
from fairseq_ext.text.words import WORD
from fairseq_ext.tuning.metrics import METRICS, format_score
from fairseq_ext.tuning.resampling import RESAMPLES


def render_reports(
    results: Mapping[str, Evaluation], lists_name: str, about: Explanation | None = None
) -> str:
    """Return one page, with a part for each file of translations."""
    content = {"results": results, "lists_name": lists_name, "about": about or Explanation()}
    return render("page.html", content)


def render(template: str, content: Mapping[str, object]) -> str:
    templates = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"score": format_score, "p": describe_p, "thousands": "{:,}".format}
    templates.filters["counted"] = counted
    templates.globals |= {
        "zip": zip,
        "metrics": METRICS,
        "resamples": RESAMPLES,
        "tone": _tone,
        "rank_groups": _rank_groups,
        "opponent": opponent,
        "side_names": side_names,
        "describe_test": describe_test,
        "mark_differences": mark_differences,
    }
    templates.filters["without_folders"] = shortener = PathShortener()
    page = templates.get_template(template).render(content)
    if shortener.has_namesakes:  # Only now does it know all the paths that it must keep apart.
        page = templates.get_template(template).render(content)
    return page.encode(errors="replace").decode() + "\n"  # A file name need not be Unicode.


def _tone(result: Evaluation, name: str) -> str:
    comparison = result.comparisons[name]
    if comparison.p_value >= SIGNIFICANCE_LEVEL or not result.is_testable:
        return ""
    return "good" if METRICS[name].higher_is_better == (comparison.difference > 0) else "bad"


def _rank_groups(result: Evaluation) -> Counter[str]:
    """Count the picks in groups of ranks that double: 1, 2, 3-4, 5-8. Rank 0 is not in the list."""
    longest = max(result.oracle_curve)
    groups: Counter[str] = Counter()
    for power in range((longest - 1).bit_length() + 1):
        first, last = 2**power // 2 + 1, min(2**power, longest)
        name = str(last) if first == last else f"{first}–{last}"
        groups[name] = sum(count for rank, count in result.ranks.items() if first <= rank <= last)
    if 0 in result.ranks:
        groups["none"] = result.ranks[0]
    return groups


def mark_differences(before: str, after: str) -> tuple[Markup, Markup]:
    """Return both texts as HTML, with the words that the other lacks in <del> and <ins>."""
    old, new = list(WORD.finditer(before)), list(WORD.finditer(after))
    steps = Indel.opcodes([word[0] for word in old], [word[0] for word in new]).as_list()
    edits = [edit for edit in steps if edit[0] != "equal"]
    return (
        _wrap(before, [old[edit[1] : edit[2]] for edit in edits], "del"),
        _wrap(after, [new[edit[3] : edit[4]] for edit in edits], "ins"),
    )


def _wrap(text: str, runs: list[list[Match]], tag: str) -> Markup:
    html, done = Markup(), 0  # It escapes the text that is added to it.
    for words in filter(None, runs):
        start, end = words[0].start(), words[-1].end()
        html += text[done:start] + Markup("<{0}>{1}</{0}>").format(tag, text[start:end])
        done = end
    return html + text[done:]
