"""Sources and their translations in a table, as a spreadsheet or `paste` writes it."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.lists.language_choice import choose_languages
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import excerpt, read_lines
from fairseq_ext.lists.other_formats import HEAD_LINES, check_is_text
from fairseq_ext.lists.past.entries import UNAPPROVED, Entries
from fairseq_ext.lists.tables import HEADER_LINES, Rows, cells_at, find_delimiter, read_rows
from fairseq_ext.lists.term_titles import Meaning, Title, is_language_code, read_flag, read_title
from fairseq_ext.text.memory.pairs import Pair

logger = logging.getLogger(__name__)

_CONTEXTS, _MARKS = ("context", "msgctxt"), ("fuzzy", "approved", "status", "state")
_APPROVED = re.compile(
    "(?i)|approved|translated|final|reviewed|confirmed|signed.?off|accepted|validated|done|ok"
)
_QUOTED = re.compile('"(?:[^"]++|"")*+"')
_CELLS_BETWEEN_TABS = re.compile(rf'(?:(?: *+{_QUOTED.pattern}|[^"\t\n]*+)[\t\n])*+')
_NAME_THE_TWO = "In a header, name the two columns that count `source` and `target`"


@dataclass(frozen=True)
class _Layout:
    """Which columns of a table hold what.

    Without a header, there are only a source and a translation.
    """

    titles: list[str]
    languages: LanguagePair
    texts: list[int]  # The places of the source, the translation and perhaps the context.
    marks: list[tuple[str, int]]  # The columns that say whether a row is approved.

    def approves(self, row: list[str]) -> bool:
        for title, place in self.marks:
            [cell] = cells_at(row, [place])
            if title == "fuzzy":
                if read_flag(cell):
                    return False
            elif not (read_flag(cell) or (_APPROVED.fullmatch(cell) and title != "approved")):
                return False
        return True


def read_table(path: Path, wanted: LanguagePair) -> Entries:
    rows = ((line, row) for line, row in _rows(path) if row)
    head = list(islice(rows, HEADER_LINES))
    first, layout = _find_layout([row for _, row in head], wanted)
    if unread := [title for title in _unread_titles(layout) if title]:
        logger.info(f"{path}: these columns are not read: {excerpt(', '.join(unread), 200)}.")
    entries, width = Entries(layout.languages), len(layout.titles) or 2
    for line, row in chain(head[first:], rows):
        if len(row) > width:
            cause = f"this row has {len(row)} cells, where {width} are expected"
            remedy = f"Put quotes around a text that holds the delimiter. {_NAME_THE_TWO}"
            raise InputError(cause, remedy, line=line)
        if row == layout.titles:  # `cat` repeats the header.
            continue
        if layout.approves(row):
            entries.add(line, Pair(*cells_at(row, layout.texts)))
        else:
            entries.left_out[UNAPPROVED] += 1
    return entries


def _rows(path: Path) -> Rows:
    head = list(islice(read_lines(path), HEAD_LINES))
    check_is_text(head, str(path))
    is_tsv = ".tsv" in path.name.lower()
    delimiter = "\t" if is_tsv else find_delimiter(_QUOTED.sub("", "\n".join(head)).split("\n"))
    if delimiter == "\t" and not _quotes_its_cells(path, head):
        return enumerate(map(_between_tabs, read_lines(path)), 1)
    return read_rows(read_lines(path), delimiter, has_line_breaks=True, is_quoted=True)


def _quotes_its_cells(path: Path, head: list[str]) -> bool:
    """Whether the quotes in a file with tabs enclose cells, and so are no part of the text.

    Between tabs, a spreadsheet has quotes only around cells. A corpus has them anywhere.
    """
    if len(head) > HEADER_LINES and all(line.startswith('"') for line in head[:HEADER_LINES]):
        return True
    text = "".join(f"{line}\n" for line in read_lines(path))
    return '"' in text and bool(_CELLS_BETWEEN_TABS.fullmatch(text))


def _between_tabs(line: str) -> list[str]:
    return [cell.strip() for cell in line.rstrip().split("\t")] if line.strip() else []


def _find_layout(head: list[list[str]], wanted: LanguagePair) -> tuple[int, _Layout]:
    """Return the index of a table's first row of texts, and the layout of its columns.

    Narrower rows above a header are titles.
    """
    widest = 1
    for index, row in enumerate(head):
        if (width := sum(map(bool, row))) > widest:
            if layout := _read_header(row, wanted):
                return index + 1, layout
            widest = width
    if head and widest < 2:
        remedy = "Give a source and its translation in each row. In a .tsv file, a tab parts them"
        raise InputError("has only one column", remedy)
    return 0, _Layout([], LanguagePair(), [0, 1], [])


def _read_header(row: list[str], wanted: LanguagePair) -> _Layout | None:
    """Return the layout that a header row gives, or None if the row names no two sides."""
    # `id` and `no` are languages only where nothing else could be the second one.
    are_codes = len(row) == 2 and all(map(is_language_code, row))
    titles = [Title(Meaning.TERM, cell) if are_codes else read_title(cell) for cell in row]
    found: dict[Meaning, dict[int, str]] = defaultdict(dict)  # Each column's language.
    for place, title in enumerate(titles):
        if title and row[place].casefold() not in _MARKS:
            found[title.meaning][place] = _language(row[place], title)
    sources, targets, others = found[Meaning.SOURCE], found[Meaning.TARGET], found[Meaning.TERM]
    columns = sources | targets if sources and targets else sources | others | targets
    if not (sources and targets) and len(set(columns.values())) < 2:
        return None
    if len(sources) > 1 or list(targets.values()).count("") > 1:
        raise InputError("several columns are named for one side", _NAME_THE_TWO)
    places, codes = list(columns), list(columns.values())
    source, target = choose_languages(codes, wanted)
    names = [cell.casefold() for cell in row]
    contexts = [place for place, name in enumerate(names) if name in _CONTEXTS]
    marks = [(name, place) for place, name in enumerate(names) if name in _MARKS]
    texts = [places[source], places[target], *contexts[:1]]
    return _Layout(row, LanguagePair(codes[source], codes[target]), texts, marks)


def _language(cell: str, title: Title) -> str:
    """Return the code of the language that a column's title names, if it names one."""
    if title.meaning is Meaning.TERM and is_language_code(cell):
        return cell
    language, *variety = (title.side or "").split() or [""]
    return "-".join([language, *(word.upper() for word in variety[:1] if len(word) == 2)])


def _unread_titles(layout: _Layout) -> list[str]:
    read = {*layout.texts, *(place for _, place in layout.marks)}
    return [title for place, title in enumerate(layout.titles) if place not in read]
