"""The entries of a glossary that was saved from a spreadsheet or exported from a term base."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.tables import find_delimiter, read_rows
from fairseq_ext.lists.term_columns import Column, Layout, find_layout
from fairseq_ext.lists.term_titles import (
    Meaning,
    Status,
    read_flag,
    read_status,
    says_untranslatable,
)

logger = logging.getLogger(__name__)

_BETWEEN_TERMS = re.compile(r"[|;\n]")
_BETWEEN_REMARKS = re.compile(r"[|;\n,]| / ")
_IN_BRACKETS = re.compile(r"[(\[]([^()\[\]]+)[)\]]$")
_PLACEHOLDER = re.compile(r"\W*|n/a|#n/a|tbd|todo|null", re.IGNORECASE)
_WILDCARDS = str.maketrans("", "", "|*")


@dataclass(slots=True)
class Entry:
    """A source term with its translations, and the status of each."""

    term: str
    translations: list[tuple[Status, str]] = field(default_factory=list)
    is_case_sensitive: bool = False


def read_entries(lines: list[str], name: str) -> Iterator[tuple[int, Entry]]:
    """Yield each entry with its line. Under a header, a term may not be translated yet."""
    table = read_rows(lines, find_delimiter(lines), has_line_breaks=True)
    rows = [(number, row) for number, row in table if row]
    if not rows:
        return
    layout, untranslated = find_layout([row for _, row in rows]), []
    # Only memoQ has this title. It marks where a term's stem ends with `|` or `*`.
    has_wildcards = "Term_Info" in (layout.header or ())
    for number, row in rows[layout.first :]:
        if row == layout.header:  # `cat` repeats it.
            continue
        try:
            entries = _entries(
                [c.translate(_WILDCARDS) for c in row] if has_wildcards else row, layout
            )
        except _UnknownStatus as error:
            remedy = "Write preferred, admitted or forbidden, or name the column `note`"
            raise InputError(str(error), remedy, line=number) from None
        if entries and entries[0].translations:
            yield from ((number, entry) for entry in entries)
        elif entries and layout.header:
            untranslated.append(number)
        else:
            cause = f"expected a term and its translation, found {excerpt(lines[number - 1])}"
            raise InputError(cause, "Fill in both, or remove the row", line=number)
    if untranslated:
        logger.warning(
            f"{name}:{untranslated[0]}: there is no translation to use in "
            f"{counted(len(untranslated), 'row')}, of which this is the first."
        )


def split_terms(cell: str) -> list[str]:
    return [text.strip() for text in _BETWEEN_TERMS.split(cell) if text.strip()]


class _UnknownStatus(ValueError):
    """A cell in a column of statuses holds none that is known."""


def _entries(row: list[str], layout: Layout) -> list[Entry]:
    """Return an entry for each of a row's source terms. All but the first are synonyms."""
    if len(row) == 2 and layout.is_plain and row[0]:  # This loads a large glossary sooner.
        return [Entry(row[0], list(_in_cell(row[0], row[1], Status.PREFERRED)))]
    terms = [column.cell(row) for column in layout.sources]
    for column in layout.sources:
        for about in column.about:
            if about.meaning is Meaning.ALTERNATIVE:
                terms += split_terms(about.cell(row))
    is_case_sensitive = _flag(row, layout, Meaning.CASE_SENSITIVE) is True
    return [
        Entry(term, list(_translations(term, row, layout)), is_case_sensitive)
        for term in terms
        if term
    ]


def _translations(term: str, row: list[str], layout: Layout) -> Iterator[tuple[Status, str]]:
    of_the_row = _status(row, layout.about)
    if _stays_untranslated(row, layout):
        yield of_the_row, term
    elif of_the_row is Status.FORBIDDEN and not any(c.cell(row) for c in layout.targets):
        yield Status.FORBIDDEN, term  # A word that no translation may keep.
    else:
        for column in layout.targets:
            status = max(of_the_row, _status(row, column.about))
            yield from _in_cell(term, column.cell(row), status)
            yield from _further(term, row, column.about, status)
    yield from _further(term, row, layout.about, of_the_row)


def _further(
    term: str, row: list[str], columns: list[Column], status: Status
) -> Iterator[tuple[Status, str]]:
    """The translations in the columns of alternatives and of forbidden ones."""
    for column in columns:
        if column.meaning is Meaning.ALTERNATIVE:
            yield from _in_cell(term, column.cell(row), max(status, Status.ADMITTED))
        elif column.meaning is Meaning.FORBIDDEN and not column.holds_flags:
            yield from _in_cell(term, _BETWEEN_REMARKS.sub("|", column.cell(row)), Status.FORBIDDEN)


def _in_cell(term: str, cell: str, status: Status) -> Iterator[tuple[Status, str]]:
    """Yield the translations in a cell, each after its status.

    A cell may say more than a translation, as in `Akte (deprecated)` or `do not translate`.
    """
    for text in split_terms(cell) if status is not Status.UNUSED else ():
        if (remark := _IN_BRACKETS.search(text)) and (own := read_status(remark[1])):
            yield max(status, own), text[: remark.start()].strip()
        elif says_untranslatable(text):
            yield status, term
        elif not _PLACEHOLDER.fullmatch(text) or text.casefold() == term.casefold():
            yield status, text


def _status(row: list[str], columns: list[Column]) -> Status:
    found = [Status.PREFERRED]
    for column in columns:
        if not (cell := column.cell(row)):
            continue
        if column.holds_flags:
            found.append(_status_by_flag(column, bool(read_flag(cell))))
        elif column.meaning is Meaning.REMARK:
            remarks = map(read_status, _BETWEEN_REMARKS.split(cell))
            found += [status for status in remarks if status is Status.FORBIDDEN]
        elif column.meaning is Meaning.STATUS and not says_untranslatable(cell):
            if (status := read_status(cell)) is None:
                raise _UnknownStatus(f"{column} holds {excerpt(cell)}, which is no known status")
            found.append(status)
    return max(found)


def _status_by_flag(column: Column, is_set: bool) -> Status:
    if column.meaning is Meaning.FORBIDDEN and is_set:
        return Status.FORBIDDEN
    if column.meaning is not Meaning.STATUS or is_set:
        return Status.PREFERRED
    return Status.ADMITTED if "prefer" in column.heading.casefold() else Status.UNUSED


def _stays_untranslated(row: list[str], layout: Layout) -> bool:
    remarks = (
        remark
        for column in layout.about
        if column.meaning in (Meaning.REMARK, Meaning.STATUS)
        for remark in _BETWEEN_REMARKS.split(column.cell(row))
    )
    return bool(layout.about) and (
        _flag(row, layout, Meaning.UNTRANSLATABLE) is True
        or _flag(row, layout, Meaning.TRANSLATABLE) is False
        or any(map(says_untranslatable, remarks))
    )


def _flag(row: list[str], layout: Layout, meaning: Meaning) -> bool | None:
    for column in layout.about:
        if column.meaning is meaning and column.cell(row):
            return read_flag(column.cell(row))
    return None
