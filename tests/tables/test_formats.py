"""What is written of a table, whatever its rows are called."""

import csv
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from fairseq_ext import InputError, save_table
from fairseq_ext.evaluation.significance import holm
from fairseq_ext.evaluation.tables.grid import main_grid
from fairseq_ext.evaluation.tables.latex import escape
from fairseq_ext.evaluation.tables.table import Row, Score, SweepPoint, Table, with_correction

NAMES = [
    "[a]_b_ *c* | `d` <i>e</i> &amp; $f$ ~~g~~ \\",
    r"*100% #1 {x} ^ \input{y} -- z",
    "=1+1",
    "@SUM(A1)",
    "-2",
    'Größe, "中文"',
    "".join(map(chr, range(0xA1, 0x180))),
]


def make(sweep=()):
    scores = {"bleu": Score([30.0, 31.0, 35.0])}
    rows = [Row("Decoder", scores), *(Row(n, scores, "Decoder", {"bleu": 1e-4}) for n in NAMES)]
    sweep = [SweepPoint(size, scores, scores) for size in sweep]
    signatures = {"bleu": "nrefs:1|tok:my_own"}
    return Table(with_correction(rows), signatures, 20, notes=NAMES[:2], sweep=sweep)


def test_holm_is_the_step_down_procedure():
    """A corrected value is the lowest level at which the procedure rejects that hypothesis."""
    p_values = [0.04, 0.001, 0.6, 0.012, 0.012, 0.013, 0.9]
    for level in (0.006, 0.0071, 0.05, 0.07, 0.073, 0.119, 0.121, 0.99):
        rejected = 0
        while sorted(p_values)[rejected] <= level / (len(p_values) - rejected):
            rejected += 1
        expected = [p in sorted(p_values)[:rejected] for p in p_values]
        assert [p <= level for p in holm(p_values)] == expected
    assert max(holm(p_values)) == 1 and holm([]) == []


def test_markdown_shows_names_as_they_are(tmp_path):
    save_table(make(), tmp_path)
    tokens = MarkdownIt("js-default", {"html": True}).parse((tmp_path / "table.md").read_text())
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for parts in inline for part in parts} == {"text"}
    texts = ["".join(part.content for part in parts) for parts in inline]
    assert texts[6:-2] == [cell for name in NAMES for cell in (name, "32.00 ± 2.65", "<0.001")]
    assert texts[-1] == "BLEU: nrefs:1|tok:my_own"


def test_no_name_is_a_formula_in_csv(tmp_path):
    save_table(make(), tmp_path)
    with (tmp_path / "table.csv").open(newline="") as file:
        records = list(csv.DictReader(file))[1:]
    assert [r["system"] for r in records] == [*NAMES[:2], "'=1+1", "'@SUM(A1)", "'-2", *NAMES[5:]]
    figures = [float(records[0][key]) for key in ("bleu", "bleu_sd", "bleu_p", "bleu_p_holm")]
    assert figures == pytest.approx([32, 7**0.5, 1e-4, 7e-4])


def test_latex_gets_no_command_from_a_name():
    assert escape(r"[a_b] 5% \x --中") == r"{[}a\_b{]} 5\% \textbackslash{}x -{}-{[U+4E2D]}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_latex_compiles_with_the_plot(tmp_path):
    save_table(make(sweep=[1, 2, 4]), tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{table}\input{sweep}\includegraphics{sweep.pdf}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]


def test_no_file_is_written_unless_all_can_be(tmp_path):
    (tmp_path / "table.csv").mkdir()
    with pytest.raises(InputError, match="table.csv: this is a folder"):
        save_table(make(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_a_significant_loss_is_marked_in_each_metrics_direction():
    def row(name, score, against=None, p_value=0.001):
        p_values = {"bleu": p_value, "ter": p_value} if against else {}
        return Row(name, {"bleu": Score([score]), "ter": Score([score])}, against, p_values)

    rows = [row("a", 30), row("b", 35, "a"), row("c", 33, "b"), row("d", 29, "a", 0.5)]
    grid = main_grid(Table(with_correction(rows), {"bleu": "", "ter": ""}, 20))
    marks = [["(worse)" in cell for cell in cells[2::2]] for cells in grid.rows[2:]]
    assert marks == [[False, True], [True, False], [False, False]]
