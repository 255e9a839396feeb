"""What every format's reader is given and gives back."""

import re
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.lines import (
    MAX_LINE_CHARACTERS,
    check_line,
    display_name,
    in_chunks,
    read_lines,
)
from fairseq_ext.lists.nbest import ERROR, NBestList
from fairseq_ext.lists.other_formats import check_is_text

MAX_HYPOTHESES, MAX_LIST_CHARACTERS = 100_000, 50_000_000
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 1_000_000
# An alignment link, a row of attention weights or its end, or a token's score.
_ANNOTATION = re.compile(r"\d+-\d+|[\d.e+-]+(?:,[\d.e+-]+)+|;|-?\d+\.\d+(?:e[-+]?\d+)?|-inf")

# A list, after the number of the line on which it starts.
Located = tuple[int, NBestList]


class Lines:
    """The lines of an n-best file, with the current line's number for error messages."""

    def __init__(
        self,
        path: StrPath,
        *,
        beam: int | None = None,
        expected: int = 0,
        is_forced: bool = False,
        sample_lines: int = _SAMPLE_LINES,
    ) -> None:
        self.name = display_name(path)
        self.beam = beam
        self.is_forced = is_forced  # Whether the user has named the format.
        self.expected = expected  # The number of lists that sources or references call for.
        self.number = 0
        self.errors: StrPath | None = None  # The file with the failed requests of a batch.
        self.is_stream = sample_lines == 1  # Then a reader must not wait for a further line.
        self.list_characters = 0  # Whoever takes a list from a reader sets this back to 0.
        lines = read_lines(path, limit=MAX_LINE_CHARACTERS, checks=not self.is_stream)
        head = next(in_chunks(islice(lines, sample_lines), len, _SAMPLE_CHARACTERS), [])
        check_is_text(head, self.name)
        self.sample = [line for line in head if line.strip()]
        self._lines = chain(head, lines)

    def __iter__(self) -> Iterator[str]:
        return map(self._checked, self._unchecked())

    def _unchecked(self) -> Iterator[str]:
        for self.number, line in enumerate(self._lines, 1):  # noqa: B020
            yield line

    def _checked(self, line: str) -> str:
        if self.is_stream:
            check_line(line, MAX_LINE_CHARACTERS, self.name, self.number)
        self.list_characters += len(line)
        if self.list_characters > MAX_LIST_CHARACTERS:
            raise InputError(
                f"a list is longer than the limit of {MAX_LIST_CHARACTERS:,} characters",
                "Check that each source has its own id",
            )
        return line

    def filled(self) -> Iterator[str]:
        """The lines that are not blank."""
        return (line for line in self if line and not line.isspace())

    def parsed(self, parse: Callable[[str, int], NBestList]) -> Iterator[Located]:
        """Yield the lists of a file with one on each line. `parse` gets a line and its index.

        In a stream, a line that does not parse gives an empty list that holds the error.
        """
        for position, line in enumerate(filter(str.strip, self._unchecked())):
            try:
                yield self.number, parse(self._checked(line), position)
            except InputError as error:
                if not self.is_stream:
                    raise
                yield self.number, failed_list(position, error, self.name, self.number)

    def locate(self, error: InputError) -> InputError:
        """Put an error that was raised without a place on the current line."""
        if error.path is not None:
            return error
        cause, remedy = error.cause, error.remedy
        if error.line is None and not any(line.strip() for line in islice(self._lines, 100)):
            remedy += ". It is the last line, so check whether the file is cut off"
        return InputError(cause, remedy, path=self.name, line=error.line or self.number)


@dataclass(frozen=True)
class Format:
    """A format of n-best files: how to recognize it, and how to read it.

    `matches` sees the first lines with text. `first_id` is None where it may be 0 or 1.
    """

    matches: Callable[[Sequence[str]], bool]
    read: Callable[[Lines], Iterator[Located]]
    first_id: int | None = None
    has_separators: bool = True  # Then a field that the reader does not know ends up in the text.
    texts_at_a_line_start: int | None = None  # How many of a list's are, if not all.


def mostly(test: Callable[[str], object], sample: Sequence[str]) -> bool:
    """Whether at least half of the sample's lines pass the test.

    A few bad lines must not hide a format: its reader is the one to explain them.
    """
    return 2 * sum(1 for line in sample if test(line)) >= len(sample) > 0


def check_size(hypotheses: Sized) -> None:
    if len(hypotheses) > MAX_HYPOTHESES:
        raise InputError(
            f"a list has more than the limit of {MAX_HYPOTHESES:,} hypotheses",
            "Check that each source has its own id",
        )


def too_many_for_beam(list_id: int | str, beam: int, line: int | None = None) -> InputError:
    return InputError(
        f"list {list_id} has more hypotheses than --beam {beam}, which gives the size of the lists",
        f"Leave it out. `fairseq-ext rerank --to lists --top {beam}` makes shorter lists",
        line=line,
    )


def text_of(fields: list[str]) -> str:
    """Return the text in a line's `|||` fields, without trailing alignments and token scores.

    The text may hold `|||` itself.
    """
    while len(fields) > 1 and _is_annotation(fields[-1]):
        fields.pop()
    return "|||".join(fields).strip()


def _is_annotation(field: str) -> bool:
    tokens = field.split()
    return tokens[:1] == ["WordScores="] or all(map(_ANNOTATION.fullmatch, tokens))


def failed_list(list_id: int | str, error: InputError, name: str, line: int) -> NBestList:
    placed = InputError(error.cause, error.remedy, path=name, line=line)
    return NBestList(list_id, [], extra={ERROR: str(placed)})
