"""Lists as the lines of a file."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.nbest import NBestList

logger = logging.getLogger(__name__)
Item = TypeVar("Item")


def one_line(text: str) -> str:
    """JSON can hold a line break, which in a text file would shift every later sentence."""
    return re.sub(r"\r?\n", " ", text) if "\n" in text else text


def as_lines(
    lists: Iterable[Item], write: Callable[[Item, int], list[str]], start: int = 0
) -> Iterator[str]:
    """What a writer gives for each list, with line ends. JSON never loses a line break."""
    has_warned = False
    for position, item in enumerate(lists, start):
        for line in write(item, position):
            if "\n" in line and not has_warned:
                has_warned = True
                logger.warning(
                    "Line breaks within texts are written as spaces, first for source "
                    f"{position + 1:,}. `--to jsonl` keeps them."
                )
            yield f"{one_line(line)}\n"


def _moses(nbest: NBestList, position: int) -> list[str]:
    list_id = nbest.id if isinstance(nbest.id, int) else position
    lines = []
    for hypothesis in nbest.hypotheses:
        values = hypothesis.features.items()
        features = " ".join(f"{'_'.join(name.split())}= {value!r}" for name, value in values)
        lines.append(
            f"{list_id} ||| {hypothesis.text} ||| {features} ||| {hypothesis.score or 0.0!r}"
        )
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
