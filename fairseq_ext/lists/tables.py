"""The one reader of tables, as people save them: with tabs, commas or semicolons, and titles."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError

DELIMITERS = "\t;,"
HEADER_LINES = 10  # A title may stand above the header.
_SAMPLE_LINES = 200
_QUOTED = re.compile('"[^"]*"')
_IN_QUOTES = re.compile('"(?:[^"]|"")*"?')  # The cell may go on after a tab or a line break.

Rows = Iterator[tuple[int, list[str]]]  # Each row's first line, from 1, and its cells.


def read_rows(
    lines: Iterable[str], delimiter: str, *, has_line_breaks: bool = False, is_quoted: bool = False
) -> Rows:
    """Yield each row, without quotes, spaces around its cells and empty cells at its end.

    With `has_line_breaks`, a cell in quotes may go on in the next line, so a stray quote is an
    error. Otherwise each line is a row, and a stray quote in a note cannot swallow the next ones.
    With `is_quoted`, a quote that begins a cell is no part of its text between tabs either.
    """
    if delimiter == "\t" and not is_quoted:
        lines = map(_with_literal_quotes, lines)
    ended = (f"{line}\n" for line in lines)
    parts: Iterable[Iterable[str]] = [ended] if has_line_breaks else ([line] for line in ended)
    number = 1
    try:
        for part in parts:
            first = number
            reader = csv.reader(
                part, delimiter=delimiter, skipinitialspace=True, strict=has_line_breaks
            )
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if number > 1 or not _is_hint(row):
                    yield number, cells
                number = first + reader.line_num
    except csv.Error as error:
        cause = f"this is no row of a table ({error})"
        raise InputError(cause, "Check its quotes", line=number) from None


def _with_literal_quotes(line: str) -> str:
    """Quote the cells of a line with tabs so that `csv` keeps their own quotes.

    Most programs quote nothing between tabs, so a cell may begin with a word in quotes.
    """
    if '"' not in line:
        return line
    cells = (cell.strip(" ") for cell in line.split("\t"))
    return "\t".join(
        '"{}"'.format(cell.replace('"', '""'))
        if cell.startswith('"') and not _IN_QUOTES.fullmatch(cell)
        else cell
        for cell in cells
    )


def _is_hint(row: list[str]) -> bool:
    """Whether a row is a hint such as `sep=;`, which tells Excel the delimiter."""
    return bool(re.fullmatch("(?i)sep=.?", "".join(row).strip()))


def find_delimiter(lines: Sequence[str], marks: str = DELIMITERS) -> str:
    """Guess the delimiter of a table that has no known header.

    It is what most lines have: a tab, or else the first of `marks` in the line.
    """
    if not marks:
        return "\t"
    sample = lines[:_SAMPLE_LINES]
    found = (re.search(f"[{marks}]", _QUOTED.sub("", line)) for line in sample if "\t" not in line)
    counts = Counter(match[0] for match in found if match)
    counts["\t"] = sum("\t" in line for line in sample)
    return max("\t" + marks if counts["\t"] else marks, key=counts.__getitem__)


def cells_at(row: Sequence[str], places: Iterable[int]) -> list[str]:
    return [row[place] if place < len(row) else "" for place in places]


@dataclass(frozen=True)
class Header:
    """A table's header, which is on `line` (from 1). `places` locates each wanted column."""

    line: int
    titles: list[str]
    delimiter: str
    places: list[int]

    def rows(self, lines: Iterable[str]) -> Rows:
        """Yield the wanted cells of each filled row. `lines` is the whole file."""
        for number, row in read_rows(lines, self.delimiter):
            if number > self.line and row and row != self.titles:  # `cat` repeats the header.
                yield number, cells_at(row, self.places)


def find_header(lines: Sequence[str], names: Mapping[str, Sequence[str]]) -> Header | None:
    """Find the header that has all wanted columns among a table's first lines, or return None.

    `names` has each wanted column with its other spellings, the likeliest first.
    """
    for delimiter in DELIMITERS:
        for number, row in read_rows(lines[:HEADER_LINES], delimiter):
            titles = [cell.lower().replace(" ", "_") for cell in row]
            places = [
                next((titles.index(title) for title in (name, *others) if title in titles), -1)
                for name, others in names.items()
            ]
            if -1 not in places:
                return Header(number, row, delimiter, places)
    return None
