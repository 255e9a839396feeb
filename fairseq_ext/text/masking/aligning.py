"""Cutting anyone's translation as its source is cut, by the lengths of the parts."""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence

from fairseq_ext.text.markup import find_marks
from fairseq_ext.text.masking.cutting import Cutter, Span
from fairseq_ext.text.sentences import possible_ends

_FAIR_RATIO, _SLACK = 1.6, 15  # How far a part's length may be from its share, in characters.
_SPACES = re.compile(r"\s*")


def align(text: str, spans: Sequence[Span], gaps: Sequence[str]) -> tuple[list[str], bool]:
    """Return a part for each of the source's spans, and whether every cut is a likely one.

    `gaps` is what stands between the spans. The parts are without it.
    """
    cutter = Cutter(text, find_marks(text))
    ends = [end for line in cutter.lines() for _, end in cutter.sentences(line, possible_ends)][:-1]
    spaces = [found.start() for found in re.finditer(r"\s+", cutter.prose)]
    parts, start, are_likely = [], 0, True
    for (first, last), gap in zip(spans, gaps, strict=False):
        share = (len(text) - start) * (last - first) / (spans[-1][1] - first)
        end = _nearest(ends, start, share)
        if end is None or not _is_fair(end - start, share):
            are_likely, end = False, _nearest(spaces, start, share) or start + round(share)
        parts.append(text[start:end])
        start = _after_gap(text, end, gap.strip())
    share = len(text) * (spans[-1][1] - spans[-1][0]) / (spans[-1][1] - spans[0][0])
    return [*parts, text[start:]], are_likely and _is_fair(len(text) - start, share)


def _nearest(places: Sequence[int], start: int, distance: float) -> int | None:
    """Return the place after `start` that is nearest to this distance from it."""
    at = bisect_left(places, start + distance)
    near = (place for place in places[max(0, at - 1) : at + 1] if place > start)
    return min(near, key=lambda place: abs(place - start - distance), default=None)


def _is_fair(length: int, expected: float) -> bool:
    return abs(math.log((length + _SLACK) / (expected + _SLACK))) <= math.log(_FAIR_RATIO)


def _after_gap(text: str, place: int, gap: str) -> int:
    place = _after_spaces(text, place)
    return _after_spaces(text, place + len(gap)) if text.startswith(gap, place) else place


def _after_spaces(text: str, place: int) -> int:
    found = _SPACES.match(text, place)
    return found.end() if found else place
