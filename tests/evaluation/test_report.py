"""The report as a real browser lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

from fairseq_ext import Hypothesis, NBestList, evaluate
from fairseq_ext.evaluation.report import mark_differences, render_reports
from tests.support import random_lists

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
MARKUP = "<script>document.title='x'</script> <img src=x onerror=alert(1)> </dd> &amp; <!-- <b>"
# The report allows no script, so a page around it does the looking.
PROBE = """<meta charset="utf-8"><pre></pre>
<iframe src="report.html" width="%d"></iframe>
<script>onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    verdict: page.querySelector("#verdict").innerText,
    foreign: all("script, img, b, link, [src], [href]").length,
    win: all("#wins article:first-of-type dd").map((cell) => cell.textContent),
    added: all("#wins article:first-of-type ins").map((mark) => mark.textContent),
    losses: all("#losses article").length,
    charts: all("svg").filter((chart) => chart.getBoundingClientRect().height > 100).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};</script>"""


@pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on PATH")
@pytest.mark.parametrize("width", [360, 1200])
def test_markup_stays_text_and_the_page_fits(tmp_path, width):
    better, source = f"{MARKUP} größer", f"{MARKUP} {'x' * 300}"
    nasty = NBestList(0, [Hypothesis("</b>", -1), Hypothesis(better, -2)], source, [better])
    lists = [nasty, *random_lists(40)]
    result = evaluate(lists, [nbest.texts[-1] for nbest in lists])
    (tmp_path / "report.html").write_text(render_reports({"<b>out": result}, "<img>"), "utf-8")
    (tmp_path / "probe.html").write_text(PROBE % width)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    command = [BROWSER, *flags.split(), "--allow-file-access-from-files"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom, re.S)[1]))

    assert seen["title"] == "Reranking report: <b>out" and result.verdict in seen["verdict"]
    assert (seen["foreign"], seen["overflow"], seen["charts"]) == (0, 0, 2)
    assert seen["win"] == [source, better, "</b>", better] and seen["added"] == [better]
    assert seen["losses"] == min(10, sum(change.gain < 0 for change in result.changes))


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
