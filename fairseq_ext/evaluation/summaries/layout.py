"""Rows as aligned columns, and a user's text made safe to print."""

from collections.abc import Sequence
from typing import Literal


def table(
    rows: Sequence[Sequence[str]], align: Literal["left", "right"] = "right", words: int = 1
) -> str:
    """Lay out rows: the first `words` columns flush left, and the others as `align` says."""
    from tabulate import tabulate

    return tabulate(
        rows, (), "plain", colglobalalign=align, colalign=["left"] * words, disable_numparse=True
    )


def printable(text: str) -> str:
    """Replace a text's control characters, which a terminal would take as commands."""
    return "".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)
