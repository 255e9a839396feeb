"""A grid for the terminal, and in Markdown."""

import re

from fairseq_ext.evaluation.summaries.layout import printable, table
from fairseq_ext.evaluation.tables.grid import Grid

# An underscore within a word means nothing to Markdown, and neither does the < of `<0.001`.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|&$~]|<(?!\d+\.\d+$)|(?<![^\W_])_|_(?![^\W_])")


def as_plain_text(grid: Grid) -> str:
    rows = [list(map(printable, row)) for row in grid.rows]
    return "\n".join([table(rows), "", *map(printable, [*grid.caption, *grid.signatures])])


def as_markdown(grid: Grid) -> str:
    from tabulate import tabulate

    header, *rows = (list(map(_escape, row)) for row in grid.rows)
    alignment = {"colglobalalign": "right", "colalign": ["left"]}
    cells = tabulate(rows, header, "pipe", disable_numparse=True, **alignment)  # type: ignore[arg-type]
    signatures = "".join(f"- {_escape(line)}\n" for line in grid.signatures)
    return f"{cells}\n\n{_escape(' '.join(grid.caption))}\n\n{signatures}"


def _escape(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))
