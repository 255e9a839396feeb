"""Files with one number for each hypothesis, as COMET and other tools give."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nbest.text import display_name, parse_number, read_lines


def read_numbers(path: StrPath) -> np.ndarray:
    """One finite number on each line. Blank lines may only end the file."""
    name = display_name(path)
    numbers = array("d")
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        if len(numbers) != number - 1:
            remedy = "Give each hypothesis a number"
            raise InputError("the line is blank", remedy, path=name, line=len(numbers) + 1)
        try:
            numbers.append(parse_number(line))
        except InputError as error:
            raise InputError(error.cause, error.remedy, path=name, line=number) from None
    return np.asarray(numbers)


def check_count(path: StrPath, numbers: int, hypotheses: int) -> None:
    if numbers != hypotheses:
        raise InputError(
            f"has {numbers:,} numbers, but the lists have {hypotheses:,} hypotheses",
            "Give one number for each line of `fairseq-ext convert --to plain`, in that order",
            path=display_name(path),
        )


def attach_numbers(lists: Iterable[NBestList], path: StrPath, name: str) -> Iterator[NBestList]:
    """Give each hypothesis its number from the file, as `features[name]`."""
    numbers = read_numbers(path)
    count = 0
    for nbest in lists:
        start, count = count, count + len(nbest.hypotheses)
        if count <= len(numbers):  # Beyond that, only count, so as to say how many are needed.
            for hypothesis, value in zip(nbest.hypotheses, numbers[start:count], strict=True):
                hypothesis.features[name] = float(value)
            yield nbest
    check_count(path, len(numbers), count)
