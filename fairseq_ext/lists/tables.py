"""Tables as people save them: with tabs, commas or semicolons, quotes, titles and spare cells."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError

DELIMITERS = "\t;,"
HEADER_LINES = 10  # A title may stand above the header.


def cells(line: str, delimiter: str) -> list[str]:
    """Without their quotes and spaces, and without the empty ones at the end."""
    found = line.split(delimiter)
    if '"' in line:
        try:
            found = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"this is no row of a table ({error})", "Fix the line") from None
    found = [cell.strip() for cell in found]
    while found and not found[-1]:
        found.pop()
    return found


@dataclass(frozen=True)
class Header:
    """`places` has the place of each wanted column. The header is on `line`, from 1."""

    line: int
    delimiter: str
    places: list[int]

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """The number and the wanted cells of each filled row. `lines` is the whole file."""
        header = None
        for number, line in enumerate(lines, 1):
            if number < self.line:
                continue
            row = cells(line, self.delimiter)
            if row and header and row != header:  # `cat` repeats the header.
                yield number, [row[place] if place < len(row) else "" for place in self.places]
            header = header or row


def find_header(head: Sequence[str], names: Mapping[str, Sequence[str]]) -> Header | None:
    """`names` has each wanted column with its other spellings, the likeliest first."""
    for number, line in enumerate(head[:HEADER_LINES], 1):
        for delimiter in DELIMITERS:
            titles = [cell.lower().replace(" ", "_") for cell in cells(line[:10_000], delimiter)]
            places = [
                next((titles.index(title) for title in (name, *others) if title in titles), -1)
                for name, others in names.items()
            ]
            if -1 not in places:
                return Header(number, delimiter, places)
    return None
