"""Line breaks inside a sentence, which a model reads as spaces."""

from collections.abc import Iterator
from itertools import pairwise

import regex

from fairseq_ext.text.markup import find_marks

_LINE_BREAK = regex.compile(r"(?<!\s)[^\S\n]*+\n\s*+")


def unwrapped(text: str) -> str:
    return _LINE_BREAK.sub(" ", text) if "\n" in text else text


def wrapped_like(text: str, source: str) -> str:
    """Break the lines of a translation at about the same places as those of its source."""
    if "\n" not in source:
        return text
    places, in_prose = set(_outside_marks(text)), set(_outside_marks(source))
    free, breaks = {place for place in places if text[place] == " "} or places, {}
    for found in _LINE_BREAK.finditer(source):
        if free and found.start() in in_prose:
            aim = found.start() * len(text) / len(source)
            _, place = min((abs(place - aim), place) for place in free)
            free.remove(place)
            breaks[place] = found[0]
    cuts = pairwise([0, *sorted(breaks), len(text)])
    return "".join(breaks.get(start, "") + text[start:end].lstrip(" ") for start, end in cuts)


def _outside_marks(text: str) -> Iterator[int]:
    bounds = [1, *(at for mark in find_marks(text) for at in (mark.start, mark.end)), len(text)]
    for start, end in zip(bounds[::2], bounds[1::2], strict=True):
        yield from range(start, end)
