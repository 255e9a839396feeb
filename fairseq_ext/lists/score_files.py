"""Files with numbers for the hypotheses: one on each line, or a table by system and line."""

import logging
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import fmean

import numpy as np

from fairseq_ext.errors import InputError, counted, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.lines import display_name, excerpt, parse_number, read_lines
from fairseq_ext.lists.nbest import MINUS_INFINITY, NBestList
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.tables import HEADER_LINES, Rows, find_header

logger = logging.getLogger(__name__)

_COLUMNS = {"system": ("sys",), "line": (), "score": ("rating",)}
_NO_SCORE = ("", "none", "nan", "na", "n/a", "#n/a", "null", "-")
_LARGEST_TARGET = 1e15
_SYSTEM_AND_SCORE = re.compile(r"(?=\S*[^\W\d])\S+\s+(?:None|-?\d[\d.e+-]*)")
_LINE = re.compile(r"0*([1-9][0-9]{0,17})(?:[.,]0+)?")

Numbered = Iterator[tuple[int, str]]


def is_table(path: StrPath) -> bool:
    head = list(islice(read_lines(path), HEADER_LINES))
    with located(display_name(path)):
        return bool(find_header(head, _COLUMNS)) or _has_blocks(head)


def _has_blocks(head: list[str]) -> bool:
    """Whether the lines are a table of mt-metrics-eval.

    Such a table has `system<tab>score`, with each system's lines in their order.
    """
    rows = [line.strip()[:1000] for line in head if line.strip()]
    return bool(rows) and all(map(_SYSTEM_AND_SCORE.fullmatch, rows))


def read_numbers(path: StrPath, lists: Iterable[NBestList]) -> np.ndarray:
    """Read a number for each hypothesis of the lists in turn, or NaN where a table has none."""
    name, lines = display_name(path), read_lines(path)
    head = list(islice(lines, HEADER_LINES))
    lines = chain(head, lines)
    with located(name):
        header = find_header(head, _COLUMNS)
    if header:
        table = _read_table(header.rows(lines), name, has_decimal_commas=header.delimiter != ",")
        numbers = _from_table(table, lists, name)
    elif _has_blocks(head):
        numbers = _from_table(_read_table(_in_blocks(lines, lists, name), name), lists, name)
    else:
        check_order_is_certain(lists, name)
        numbers = _read_column(enumerate(lines, 1), name)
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


def check_order_is_certain(lists: Iterable[NBestList], name: str) -> None:
    """Refuse a file of numbers without ids if the lists are not in source order.

    Numbers without ids could follow either the order of the lists' file or the sources'.
    """
    if isinstance(lists, NBestFile) and not lists.is_in_source_order:
        raise InputError(
            f"has no ids, and {lists.name} is not in source order, so it is unclear which "
            "hypothesis a number belongs to",
            "Sort the lists first with `fairseq-ext convert --output sorted.jsonl`, score what "
            "`convert --to plain` writes, and give sorted.jsonl as the lists",
            path=name,
        )


def _read_column(lines: Numbered, name: str) -> array:
    """Read one number from each line. Blank lines may only end the file."""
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


def _in_blocks(lines: Iterable[str], lists: Iterable[NBestList], name: str) -> Rows:
    counts: Counter[str] = Counter()
    for number, line in enumerate(lines, 1):
        if line.strip():
            system, *score = line.strip().rsplit(None, 1)
            counts[system] += 1
            yield number, [system, str(counts[system]), "".join(score)]
    wanted = sum(1 for _ in lists)
    if odd := [system for system, count in counts.items() if count != wanted]:
        found = counted(counts[odd[0]], "line")
        cause = f"has {found} for {odd[0]}, and there are {counted(wanted, 'list')}"
        raise InputError(
            cause, "Give a line for each list, with None where it has no score", path=name
        )


def _read_table(
    rows: Rows, name: str, *, has_decimal_commas: bool = False
) -> dict[int, dict[str, list[float]]]:
    """Gather a table's scores by line and by system.

    Several ratings of one translation may each have a row.
    """
    table: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with located(name):
        for number, (system, line, score) in rows:
            with located(name, number):
                if not (system and (whole := _LINE.fullmatch(line))):
                    cause = (
                        f"expected a system and a line, found {excerpt(system)} and {excerpt(line)}"
                    )
                    raise InputError(cause, "Fix the row; lines count from 1")
                score = score.replace(",", ".") if has_decimal_commas else score
                if score.lower() not in _NO_SCORE:
                    table[int(whole[1])][system].append(parse_number(score.replace("−", "-")))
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
    """Give each hypothesis the mean of the scores that its text has in the list."""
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
