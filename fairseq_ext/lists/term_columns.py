"""Which columns of a glossary hold the terms, which the translations, and what the others say."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.tables import HEADER_LINES
from fairseq_ext.lists.term_titles import (
    Meaning,
    Title,
    is_language_code,
    read_flag,
    read_status,
    read_title,
)

logger = logging.getLogger(__name__)

_TERMS = (Meaning.SOURCE, Meaning.TARGET, Meaning.TERM)
_OF_A_TRANSLATION = (Meaning.ALTERNATIVE, Meaning.FORBIDDEN, Meaning.STATUS, Meaning.REMARK)
_FLAGS = (Meaning.UNTRANSLATABLE, Meaning.TRANSLATABLE, Meaning.CASE_SENSITIVE)
_PARTS_OF_SPEECH = frozenset("noun verb adjective adverb phrase n v adj adv".split())
_CITATIONS = ("source", "quelle")
_NAME_THE_TWO = "Name the two columns that count `source` and `target`"
_NAME_IT = (
    "In a header that has `source` and `target`, name it `alternative`, `forbidden` or `status`, "
    "or `note` to have it left out"
)


@dataclass(eq=False)
class Column:
    """A column of a glossary's table, with what it means.

    `cells` has its distinct filled cells. `about` has the columns that speak of this one.
    """

    place: int
    heading: str
    cells: list[str]
    meaning: Meaning = Meaning.IGNORED
    side: str | None = None
    holds_flags: bool = False
    about: list["Column"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"the column {excerpt(self.heading)}" if self.heading else f"column {self.place + 1}"

    def cell(self, row: Sequence[str]) -> str:
        return row[self.place] if self.place < len(row) else ""


@dataclass(frozen=True)
class Layout:
    """Which columns of a glossary hold the terms, and which their translations.

    `about` has the columns that speak of a whole row. The terms begin at the index `first`.
    """

    first: int
    header: list[str] | None
    sources: list[Column]
    targets: list[Column]
    about: list[Column]

    @cached_property
    def is_plain(self) -> bool:
        """Whether the first column has the terms, the second the translations, and that is all."""
        sides = [[(c.place, c.about) for c in own] for own in (self.sources, self.targets)]
        return not self.about and sides == [[(0, [])], [(1, [])]]


def find_layout(rows: list[list[str]]) -> Layout:
    """Give every filled column a meaning, or refuse the table."""
    first, header = _find_header(rows)
    body = [row for row in rows[first:] if row != header]
    columns = _columns(header or [], body)
    if header is None:
        for column, meaning in zip(columns, (Meaning.SOURCE, Meaning.TARGET), strict=False):
            column.meaning = meaning
        if len(body) > 1 and all(map(str.isdecimal, columns[0].cells)):
            raise InputError("its first column holds numbers", _NAME_THE_TWO)
    for column in columns if header else columns[2:]:
        _read_meaning(column)
    sources, targets = _sides(columns, body)
    about = _attach(columns, sources, targets)
    if header and not targets and not {Meaning.FORBIDDEN, *_FLAGS} & {c.meaning for c in about}:
        raise InputError("has no column of translations", _NAME_THE_TWO)
    return Layout(first, header, sources, targets, about)


def _find_header(rows: list[list[str]]) -> tuple[int, list[str] | None]:
    """The index of the first row of terms, and the header. Narrower rows above it are titles."""
    head, widest = rows[:HEADER_LINES], 1
    for index, row in enumerate(head):
        if (width := sum(map(bool, row))) > widest:
            if _is_header(row, head[index + 1 :]):
                return index + 1, row
            widest = width
    return next((index for index, row in enumerate(head) if sum(map(bool, row)) > 1), 0), None


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    def is_data(place: int) -> bool:
        """Whether a column holds only language codes, with which DeepL ends every row."""
        cells = (each[place] for each in [row, *below] if place < len(each))
        return len(row) > 2 and all(map(is_language_code, cells))

    titles = [None if is_data(place) else read_title(cell) for place, cell in enumerate(row)]
    known = set(filter(None, titles))
    if len(titles) == 2 and titles[0] != titles[1] == Title(Meaning.FORBIDDEN):
        return True
    return len(known) > 1 and any(title.meaning in _TERMS for title in known)


def _columns(header: list[str], body: list[list[str]]) -> list[Column]:
    cells: list[dict[str, None]] = [{} for _ in range(max(map(len, [header, *body])))]
    for row in body:
        for own, cell in zip(cells, row, strict=False):
            own[cell] = None
    return [
        Column(place, header[place] if place < len(header) else "", list(filter(None, own)))
        for place, own in enumerate(cells)
    ]


def _read_meaning(column: Column) -> None:
    """Set a column's meaning from its title, or from its cells if the title is unknown."""
    title, cells = read_title(column.heading), column.cells
    column.meaning = title.meaning if title else _meaning_of_cells(column)
    column.side = title.side if title else None
    if column.meaning is Meaning.LANGUAGE and (
        others := [cell for cell in cells if cell.casefold() != cells[0].casefold()]
    ):
        cause = f"{column} names several languages, {excerpt(cells[0])} and {excerpt(others[0])}"
        raise InputError(cause, "Keep only the rows of one pair, with both terms in each row")
    # A title such as `Forbidden` or `Preferred` stands over translations, or over yes and no.
    if column.meaning in _FLAGS or (
        (column.meaning is Meaning.FORBIDDEN or read_status(column.heading))
        and (any(map(read_flag, cells)) or None not in map(read_flag, cells))
    ):
        if odd := [cell for cell in cells if read_flag(cell) is None]:
            cause = f"{column} holds {excerpt(odd[0])}, where yes or no is expected"
            raise InputError(cause, "Write yes or no in each of its cells, or leave them empty")
        column.holds_flags = True
        if column.meaning in (Meaning.TARGET, Meaning.ALTERNATIVE):
            column.meaning = Meaning.STATUS


def _meaning_of_cells(column: Column) -> Meaning:
    cells = column.cells
    if all(cell.casefold().strip(".") in _PARTS_OF_SPEECH for cell in cells):
        return Meaning.IGNORED
    if all(map(read_status, cells)):
        return Meaning.STATUS
    if not column.heading and all(map(is_language_code, cells)):
        return Meaning.LANGUAGE
    is_index = column.place == 0 and not column.heading  # As pandas writes it.
    are_flags = None not in map(read_flag, cells) and not is_index
    if not are_flags and not any(letter.isalpha() for cell in cells for letter in cell):
        return Meaning.IGNORED
    raise InputError(f"cannot tell what {column} means, which holds {excerpt(cells[0])}", _NAME_IT)


def _sides(columns: list[Column], body: list[list[str]]) -> tuple[list[Column], list[Column]]:
    """The columns of the source terms and those of the translations."""
    sources, targets = ([c for c in columns if c.meaning is m] for m in _TERMS[:2])
    languages: dict[str | None, list[Column]] = {}
    for column in columns:
        if column.meaning is Meaning.TERM and column.cells:
            languages.setdefault(column.side, []).append(column)
    # Behind both sides, `Source` says where a term was found.
    earlier = [*sources[:1], *targets[:1], *(own[0] for own in languages.values())]
    cited = [column for column in sources if sum(c.place < column.place for c in earlier) > 1]
    sources = [c for c in sources if not (c in cited and c.heading.casefold() in _CITATIONS)]
    if len(sources) > 1:
        cause = f"both {sources[0]} and {sources[1]} may hold the source terms"
        raise InputError(cause, f"{_NAME_THE_TWO}, and the other one `note`")
    groups = list(languages.values())
    if sources and len(groups) > 1:  # Lokalise repeats the term under its own language.
        [term] = sources
        groups = [g for g in groups if any(g[0].cell(r) not in ("", term.cell(r)) for r in body)]
    lacking = [sources, targets].count([])
    if lacking and len(groups) > lacking:
        raise _too_many_languages([own[0] for own in groups])
    if len({column.side for column in targets if column.side and column.cells}) > 1:
        raise _too_many_languages(targets)
    if not sources:
        if not groups:
            raise InputError("has no column of source terms", _NAME_THE_TWO)
        sources = groups.pop(0)
    if not targets and groups:
        targets = groups[0]
        logger.info(f"The glossary goes from {sources[0].heading} to {targets[0].heading}.")
    return sources, targets


def _too_many_languages(columns: list[Column]) -> InputError:
    names = ", ".join(excerpt(column.heading) for column in columns)
    remedy = f"{_NAME_THE_TWO}, and the others by their language alone"
    return InputError(f"has more than two languages ({names})", remedy)


def _attach(columns: list[Column], sources: list[Column], targets: list[Column]) -> list[Column]:
    """Attach each describing column to its column of terms, and return those about whole rows."""
    of_the_row = [column for column in columns if column.meaning in _FLAGS]
    for column in columns:
        if column.meaning in _OF_A_TRANSLATION and column.cells:
            owner = _owner(column, columns, sources, targets)
            (owner.about if owner else of_the_row).append(column)
    return of_the_row


def _owner(
    column: Column, columns: list[Column], sources: list[Column], targets: list[Column]
) -> Column | None:
    """Return the column of terms that a column describes, or None if it is about the row.

    A column speaks of the side or language in its title. Where a title recurs, as in the exports of
    term bases, each speaks of the terms on its left. Synonyms between the two sides are the
    source's.
    """
    terms = [each for each in columns if each.meaning in _TERMS]
    left = [each for each in terms if each.place < column.place]
    is_alternative = column.meaning is Meaning.ALTERNATIVE
    if column.side:
        named = {"source": sources, "target": targets}.get(column.side)
        if named := named or [each for each in terms if each.side == column.side]:
            return ([each for each in named if each in left] or named[:1])[-1]
        if is_alternative:
            remedy = "Name it `source synonyms` or `target synonyms`, or `note` to have it left out"
            raise InputError(f"cannot tell to which terms {column} belongs", remedy)
    recurs = bool(column.heading) and sum(c.heading == column.heading for c in columns) > 1
    is_between = bool(targets) and column.place < targets[0].place
    return left[-1] if left and (column.side or recurs or (is_alternative and is_between)) else None
