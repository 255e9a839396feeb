"""A grid as a LaTeX float, which needs only booktabs and graphicx."""

import unicodedata

from fairseq_ext.evaluation.summaries.layout import printable
from fairseq_ext.evaluation.tables.grid import Grid

_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After a line's end or a rule, these would begin its argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "|": r"\textbar\allowbreak{}",  # A signature has no spaces at which to break.
    "<": "$<$",
    ">": "$>$",
    "±": r"$\pm$",
    '"': "''",
    "“": "``",
    "”": "''",
}
# pdfLaTeX stops at a letter that its font lacks. By default it has ASCII and these.
_LATIN_LETTERS = {*map(chr, range(0xC0, 0x17F))} - set("ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų")


def as_latex(grid: Grid, label: str) -> str:
    body = [r"\toprule", _line(grid.header)]
    for section in grid.sections:
        body += [r"\midrule", *map(_line, section)]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering\small",
        r"% The table shrinks only if it is wider than the page.",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(grid.header) - 1)}}}",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip{\raggedright\footnotesize",
        *(rf"{escape(line)}\par" for line in grid.signatures),
        "}",
        rf"\caption{{{escape(' '.join(grid.caption))}}}",
        rf"\label{{tab:{label}}}",
        r"\end{table*}",
    ]
    return "".join(f"{line}\n" for line in lines)


def escape(text: str) -> str:
    """Return LaTeX that prints the text. A character that it cannot print shows as its number."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", printable(text))))
    return escaped.replace("--", "-{}-").replace("--", "-{}-")  # Hyphens must not join to a dash.


def _escape_character(character: str) -> str:
    if character in _ESCAPES or character.isascii() or character in _LATIN_LETTERS:
        return _ESCAPES.get(character, character)
    return f"{{[U+{ord(character):04X}]}}"


def _line(cells: list[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
