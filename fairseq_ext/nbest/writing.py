"""Lists as the lines of a file."""

import logging
import re
from collections.abc import Callable

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.formats.json_lines import to_json
from fairseq_ext.nbest.lists import NBestList

logger = logging.getLogger(__name__)


def one_line(text: str, nbest: NBestList) -> str:
    """JSON can hold a line break, which in a text file would shift every later sentence."""
    if "\n" not in text:
        return text
    logger.warning(f"A line break in list {nbest.id} is written as a space.")
    return re.sub(r"\r?\n", " ", text)


def _moses(nbest: NBestList, position: int) -> list[str]:
    list_id = nbest.id if isinstance(nbest.id, int) else position
    lines = []
    for hypothesis in nbest.hypotheses:
        values = hypothesis.features.items()
        features = " ".join(f"{'_'.join(name.split())}= {value!r}" for name, value in values)
        text = one_line(hypothesis.text, nbest)
        lines.append(f"{list_id} ||| {text} ||| {features} ||| {hypothesis.score or 0.0!r}")
    return lines


def _repeated(text: str | None, nbest: NBestList, what: str) -> list[str]:
    if text is None and nbest.hypotheses:
        raise InputError(f"list {nbest.id} has no {what}", f"Give --{what}")
    return [one_line(text or "", nbest)] * len(nbest.hypotheses)


# Each takes a list and its position from 0, and gives lines without their ends.
WRITERS: dict[str, Callable[[NBestList, int], list[str]]] = {
    "jsonl": lambda nbest, position: [to_json(nbest)],
    "moses": _moses,
    "plain": lambda nbest, position: [one_line(text, nbest) for text in nbest.texts],
    "sources": lambda nbest, position: _repeated(nbest.source, nbest, "source"),
    "references": lambda nbest, _: _repeated(
        next(iter(nbest.references), None), nbest, "reference"
    ),
}
