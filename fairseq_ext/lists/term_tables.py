"""The rows of a glossary that was saved from a spreadsheet."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice

from fairseq_ext.errors import InputError
from fairseq_ext.lists.tables import HEADER_LINES, cells_at, find_delimiter, read_rows

logger = logging.getLogger(__name__)

_BETWEEN_TRANSLATIONS = re.compile(r"[|;\n]")
_SOURCE_TITLE = re.compile(r"(?:source|src)(?:[ _](?:term|text|word)s?)?|term")
_TARGET_TITLE = re.compile(
    r"(?:target|tgt|translation|alternative|synonym|variant)s?(?:[ _](?:term|text|word)s?)?[ _]?\d?"
)


def term_rows(lines: list[str]) -> Iterator[tuple[int, str, str]]:
    """Each row's number, term and translations. Without a header, all further cells are those."""
    table = read_rows(lines, find_delimiter(lines), has_line_breaks=True)
    rows = ((number, row) for number, row in table if row)
    head = list(islice(rows, HEADER_LINES))
    first, source, targets = _layout([row for _, row in head])
    for number, row in chain(head[first:], rows):
        term, *own = row if targets is None else cells_at(row, [source, *targets])
        yield number, term, "|".join(own)


def split_translations(cells: str) -> list[str]:
    return [text.strip() for text in _BETWEEN_TRANSLATIONS.split(cells) if text.strip()]


def _layout(head: list[list[str]]) -> tuple[int, int, list[int] | None]:
    """The index of the first row of terms, the sources' column, and the translations' if named."""
    for index, row in enumerate(head):
        titles = list(enumerate(cell.casefold() for cell in row))
        sources = [place for place, title in titles if _SOURCE_TITLE.fullmatch(title)]
        targets = [place for place, title in titles if _TARGET_TITLE.fullmatch(title)]
        if sources and targets:
            return index + 1, sources[0], targets
        if sum(map(bool, row)) < 2:  # A title.
            continue
        languages = [place for place, title in titles if title != "id" and _names_a_language(title)]
        if len(languages) > 2:
            raise InputError(
                "has more than two languages",
                "Name the two columns that count `source` and `target`",
            )
        if len(languages) == 2:
            logger.info(f"The glossary goes from {row[languages[0]]} to {row[languages[1]]}.")
            return index + 1, languages[0], languages[1:]
        if all(each and each[0].isdecimal() for each in head[index + 1 :]) and head[index + 1 :]:
            raise InputError(
                "its first column holds numbers",
                "Name the two columns that count `source` and `target`",
            )
        return index, 0, None
    return 0, 0, None


def _names_a_language(title: str) -> bool:
    from babel import Locale

    names = Locale("en").languages
    code = title.replace("_", "-").partition("-")[0]
    if (len(code) == 2 and code in names) or title in (name.casefold() for name in names.values()):
        return True
    return title in ("deutsch", "englisch", "français", "español", "русский", "中文", "日本語")
