"""Lists as the lines of a file."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.nbest import NBestList

_BREAK = re.compile(r"\r\n?|\n")
_KEEP_OR_JOIN = "Give `--to jsonl`, or --join-lines to write a space in its place"
Item = TypeVar("Item")


def has_line_break(text: str) -> bool:
    """Whether a text has a line break inside it. One at either end can go without loss."""
    return bool(_BREAK.search(text.strip()))


def source_with_line_break(name: str, line: int) -> InputError:
    cause = "this source holds a line break, which a file of lines cannot keep in its translation"
    return InputError(cause, _KEEP_OR_JOIN, path=name, line=line)


def as_lines(
    lists: Iterable[Item],
    write: Callable[[Item, int], list[str]],
    start: int = 0,
    *,
    join_lines: bool = False,
) -> Iterator[str]:
    """Yield the lines that `write` gives for each list, with their line ends.

    A line break inside a text is refused, or with `join_lines` becomes a space. JSON has its line
    breaks escaped.
    """
    for position, item in enumerate(lists, start):
        for line in write(item, position):
            if has_line_break(line) and not join_lines:
                raise InputError(
                    f"a text for source {position + 1:,} holds a line break, which a file of lines "
                    "cannot keep",
                    _KEEP_OR_JOIN,
                )
            yield _BREAK.sub(" ", line.strip("\r\n")) + "\n"


def _moses(nbest: NBestList, position: int) -> list[str]:
    list_id = nbest.id if isinstance(nbest.id, int) else position
    lines = []
    for hypothesis in nbest.hypotheses:
        values = hypothesis.features.items()
        features = " ".join(f"{'_'.join(name.split())}= {value!r}" for name, value in values)
        text, score = hypothesis.text.strip("\r\n"), hypothesis.score or 0.0
        lines.append(f"{list_id} ||| {text} ||| {features} ||| {score!r}")
    return lines


def _repeated(text: str | None, nbest: NBestList, what: str) -> list[str]:
    if text is None and nbest.hypotheses:
        raise InputError(f"list {nbest.id} has no {what}", f"Give --{what}")
    return [text or ""] * len(nbest.hypotheses)


# Each takes a list and its position from 0, and gives lines without their ends.
WRITERS: dict[str, Callable[[NBestList, int], list[str]]] = {
    "jsonl": lambda nbest, position: [to_json(nbest)],
    "moses": _moses,
    "plain": lambda nbest, position: nbest.texts,
    "sources": lambda nbest, position: _repeated(nbest.source, nbest, "source"),
    "references": lambda nbest, _: _repeated(
        next(iter(nbest.references), None), nbest, "reference"
    ),
}
