"""Files with numbers for the hypotheses: one on each line, or a table by system and line."""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import fmean

import numpy as np

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import MINUS_INFINITY, NBestList
from fairseq_ext.lists.text import display_name, excerpt, parse_number, read_lines

logger = logging.getLogger(__name__)

_HEADER = ["system", "line", "score"]
_NO_SCORE = ("", "none", "nan", "na", "null")
_LARGEST_TARGET = 1e15
Numbered = Iterator[tuple[int, str]]


def is_table(path: StrPath) -> bool:
    return any(map(_is_header, islice(read_lines(path), 1)))


def _is_header(line: str) -> bool:
    return [field.strip(' "').lower() for field in line.rstrip().split("\t")] == _HEADER


def read_numbers(path: StrPath, lists: Iterable[NBestList]) -> np.ndarray:
    """A number for each hypothesis of the lists in turn, or NaN where a table has none."""
    name, lines = display_name(path), read_lines(path)
    head = list(islice(lines, 1))
    if head and _is_header(head[0]):
        numbers = _from_table(_read_table(enumerate(lines, 2), name), lists, name)
    else:
        numbers = _read_column(enumerate(chain(head, lines), 1), name)
        if len(numbers) != (hypotheses := sum(len(nbest.hypotheses) for nbest in lists)):
            raise InputError(
                f"has {counted(len(numbers), 'number')}, but the lists have "
                f"{hypotheses:,} hypotheses",
                "Give one number for each line of `fairseq-ext convert --to plain`, in that order",
                path=name,
            )
    if count := numbers.count(MINUS_INFINITY):
        logger.warning(
            f"{name}: has -inf or the like {counted(count, 'time')}, which is read as -1e20."
        )
    return np.asarray(numbers)


def _read_column(lines: Numbered, name: str) -> array:
    """Blank lines may only end the file."""
    numbers = array("d")
    for number, line in lines:
        if not line.strip():
            continue
        if len(numbers) != number - 1:
            remedy = "Give each hypothesis a number"
            raise InputError("the line is blank", remedy, path=name, line=len(numbers) + 1)
        try:
            numbers.append(parse_number(line))
        except InputError as error:
            table = "A table starts with the line `system<tab>line<tab>score`"
            remedy = (
                table if number == 1 and len(line.replace(",", " ").split()) > 2 else error.remedy
            )
            raise InputError(error.cause, remedy, path=name, line=number) from None
    return numbers


def _read_table(lines: Numbered, name: str) -> dict[int, dict[str, list[float]]]:
    """By line and by system. Several ratings of one translation may each have a row."""
    table: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, line in lines:
        if not line.strip():
            continue
        fields = [field.strip(' "') for field in line.split("\t", 3)]
        try:
            if len(fields) != 3 or not (
                fields[1].isdecimal() and len(fields[1]) < 19 and int(fields[1])
            ):
                cause = f"expected `system<tab>line<tab>score`, found {excerpt(line)}"
                raise InputError(cause, "Fix the line; lines count from 1")
            if fields[2].lower() not in _NO_SCORE:
                table[int(fields[1])][fields[0]].append(parse_number(fields[2]))
        except InputError as error:
            raise InputError(error.cause, error.remedy, path=name, line=number) from None
    return table


def _from_table(
    table: dict[int, dict[str, list[float]]], lists: Iterable[NBestList], name: str
) -> array:
    numbers, line = array("d"), 0
    systems: set[str] = set()
    for line, nbest in enumerate(lists, 1):
        row = table.get(line, {})
        scores = [fmean(row[h.system]) if h.system in row else math.nan for h in nbest.hypotheses]
        numbers.extend(_shared_by_equal_texts(nbest, scores))
        own = [h.system for h in nbest.hypotheses if h.system]
        if len(set(own)) < len(own):
            cause = (
                f"gives a system one score on a line, and list {nbest.id} has several texts of one"
            )
            raise InputError(cause, "Give one number for each hypothesis instead", path=name)
        systems.update(own)
    named = {system for row in table.values() for system in row}
    if not named & systems:
        raise InputError(
            f"has scores for {_some(named) or 'no system'}, and the lists have "
            f"{_some(systems) or 'no systems'}",
            "Name each system's file after it, or write --systems NAME=FILE",
            path=name,
        )
    if max(table) > line:
        cause = f"has scores up to line {max(table):,}, and there are {counted(line, 'list')}"
        raise InputError(cause, "Check that both belong to the same split", path=name)
    if named - systems:
        logger.warning(
            f"{name}: the scores of {_some(named - systems)} are not used: the lists lack them."
        )
    return numbers


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:8]) + (
        f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    )


def _shared_by_equal_texts(nbest: NBestList, scores: list[float]) -> list[float]:
    """The mean of the scores that a text has in its list."""
    by_text = defaultdict(list)
    for text, score in zip(nbest.texts, scores, strict=True):
        if not math.isnan(score):
            by_text[text.strip()].append(score)
    means = {
        text: each[0] if len(set(each)) == 1 else fmean(each) for text, each in by_text.items()
    }
    return [means.get(text.strip(), math.nan) for text in nbest.texts]


def attach_numbers(lists: Iterable[NBestList], path: StrPath, name: str) -> Iterator[NBestList]:
    """Give each hypothesis that has a score in the file that score, as `features[name]`."""
    lists = list(lists) if isinstance(lists, Iterator) else lists
    numbers = read_numbers(path, lists)
    if (np.abs(numbers) > _LARGEST_TARGET).any():
        cause = (
            f"the score {numbers[np.nanargmax(np.abs(numbers))]:g} is too far from 0 to be averaged"
        )
        raise InputError(cause, "Give that hypothesis a real score", path=display_name(path))
    unread = iter(numbers)
    for nbest in lists:
        scores = _shared_by_equal_texts(nbest, [float(next(unread)) for _ in nbest.hypotheses])
        for hypothesis, score in zip(nbest.hypotheses, scores, strict=True):
            hypothesis.features.pop(name, None)
            if not math.isnan(score):
                hypothesis.features[name] = score
        yield nbest
