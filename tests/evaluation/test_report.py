"""The report as a real browser lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

from fairseq_ext import FeatureSpec, Hypothesis, NBestList, Weights, evaluate
from fairseq_ext.api.judging import survey_lists
from fairseq_ext.evaluation.explaining import explain
from fairseq_ext.evaluation.report import mark_differences, render, render_reports
from fairseq_ext.evaluation.result import RouteScore
from fairseq_ext.lists.scorer import no_progress
from fairseq_ext.routes.model import ModelProposer
from tests.evaluation.test_kept_route import MENDER, route
from tests.support import random_lists

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
MARKUP = "<script>document.title='x'</script> <img src=x onerror=alert(1)> </dd> &amp; <!-- <b>"
# The report allows no script, so a page around it does the looking.
PROBE = """<meta charset="utf-8"><pre></pre>
<iframe src="report.html" width="%d"></iframe>
<script>function brokenWords(page, header) {
  const found = [], texts = page.createTreeWalker(header, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/\\S+/g)) {
    const range = page.createRange();
    range.setStart(texts.currentNode, word.index);
    range.setEnd(texts.currentNode, word.index + word[0].length);
    if (range.getClientRects().length > 1) found.push(word[0]);
  }
  return found;
}
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    verdict: page.querySelector("#verdict").innerText,
    foreign: all("script, img, b, link, [src], [href]").length,
    win: all("#wins article:first-of-type dd").map((cell) => cell.textContent),
    added: all("#wins article:first-of-type ins").map((mark) => mark.textContent),
    losses: all("#losses article").length,
    charts: all("svg").filter((chart) => chart.getBoundingClientRect().height > 100).length,
    hidden: all(".scroll").filter((box) => box.scrollWidth > box.clientWidth).length,
    broken: all("h1, h2, h3, th, dt").flatMap((header) => brokenWords(page, header)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};</script>"""


needs_browser = pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on PATH")
widths = pytest.mark.parametrize("width", [360, 1200])


def look_at(page, width, tmp_path):
    (tmp_path / "report.html").write_text(page, "utf-8")
    (tmp_path / "probe.html").write_text(PROBE % width)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    command = [BROWSER, *flags.split(), "--allow-file-access-from-files"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom, re.S)[1]))


@needs_browser
@widths
def test_markup_stays_text_and_the_page_fits(tmp_path, width):
    better, source = f"{MARKUP} größer", f"{MARKUP} {'x' * 300}"
    nasty = NBestList(0, [Hypothesis("</b>", -1), Hypothesis(better, -2)], source, [better])
    lists = [nasty, *random_lists(40)]
    result = evaluate(lists, [nbest.texts[-1] for nbest in lists])
    seen = look_at(render_reports({"<b>out": result}, "<img>"), width, tmp_path)

    assert seen["title"] == "Reranking report: <b>out" and result.verdict in seen["verdict"]
    assert (seen["foreign"], seen["overflow"], seen["charts"]) == (0, 0, 2)
    assert seen["win"] == [source, better, "</b>", better] and seen["added"] == [better]
    assert seen["losses"] == min(10, sum(change.gain < 0 for change in result.changes))


@needs_browser
@widths
def test_a_fits_report_hides_no_column_and_keeps_names_as_text(tmp_path, width):
    lists, name = random_lists(40), '"><img>'
    result = evaluate(lists, [nbest.texts[-1] for nbest in lists])
    result.stand_in, result.origins = name, {name: 30, "mender": 20}
    result.routes = dict.fromkeys([name, "mended"], RouteScore(result.translations, 0.2))
    spec = FeatureSpec("forward", "<b>model", name="theirs")
    tuned = Weights({"theirs": 1.0, f"by:{name}": 0.5, f"rank:{name}": 0.0}, [spec])
    kept = route(50, MENDER, ModelProposer(name, feature=spec), weights=tuned)
    routes = {name: kept, "mended": route(40, MENDER)}
    weights = Weights({}, tuning={"metric": "bleu+chrf", "lists": 40}, routes=routes)
    page = render_reports({"test.out": result}, "the test split", explain(weights, result, MARKUP))
    seen = look_at(page, width, tmp_path)
    assert (seen["foreign"], seen["overflow"], seen["hidden"], seen["broken"]) == (0, 0, 0, [])
    assert "the model &lt;b&gt;model" in page and "Who proposed" in page


@needs_browser
@widths
def test_the_review_page_breaks_no_systems_name(tmp_path, width):
    texts = {"CommandA_Translate_2025": "Speichere", "Unbabel-Tower70B": MARKUP, "<b>": "Sichere"}
    hypotheses = [Hypothesis(text, system=system) for system, text in texts.items()]
    survey = survey_lists([NBestList(0, hypotheses, "Save %s")] * 2, no_progress)
    seen = look_at(render("survey.html", {"survey": survey}), width, tmp_path)
    assert (seen["foreign"], seen["overflow"], seen["hidden"], seen["broken"]) == (0, 0, 0, [])


@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        ("a b  c", "a <x> c d", ("a <del>b</del>  c", "a <ins>&lt;x&gt;</ins> c <ins>d</ins>")),
        ("我去公园", "我去学校", ("我去<del>公园</del>", "我去<ins>学校</ins>")),
        ("", "a", ("", "<ins>a</ins>")),
    ],
)
def test_word_differences(before, after, marked):
    assert mark_differences(before, after) == marked


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("/data/x/a/m.pt lm=/data/x/b/m.pt /data/x/c/n.pt", "…/a/m.pt lm=…/b/m.pt …/n.pt"),
        ("/data/x/a/saved/m.pt /data/x/b/saved/m.pt", "…/a/saved/m.pt …/b/saved/m.pt"),
        ("/data/x/m.pt (a=/data/x/m.pt)", "…/m.pt (a=…/m.pt)"),
        ("/home/ann/m.pt /home/bob/m.pt", "…/m.pt …/m.pt"),
        ("/nfs/staff/eve/m.pt /data/lm/m.pt", "…/m.pt …/lm/m.pt"),
    ],
)
def test_paths_keep_only_the_folders_that_tell_them_apart(command, shown, monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/staff/eve")
    page = render("about.html", {"about": explain(Weights({}), None, command)})
    assert f">{shown}</pre>" in page
