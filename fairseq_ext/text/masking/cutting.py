"""Where a source is cut, and what is set aside at the edges of its parts."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import regex

from fairseq_ext.text.markup import Mark, Role
from fairseq_ext.text.masking.segment import INVISIBLE, partners_of

Span = tuple[int, int]

# Spaces, emoji and bullets. A model has nothing to add to them, and would often lose them.
_ASIDE = (
    rf"[\s{INVISIBLE}\u200d\ufe0f•‣◦\u2500-\u25ff\p{{Emoji_Modifier}}\p{{Regional_Indicator}}"
    r"\U000e0020-\U000e007f[\p{Extended_Pictographic}--[©®™‼⁉]]]*+"
)
_BEFORE, _AFTER = regex.compile(_ASIDE, regex.V1), regex.compile(_ASIDE, regex.V1 | regex.REVERSE)
_LETTER = regex.compile(r"\p{L}")
_BREAK = regex.compile(
    r"(?<!\s)(?=\s)(?:[^\S\n\r\t\u2028\u2029]*+[\n\r\t\u2028\u2029]| {3})\s*+"
    r"|(?<=^\W{0,9}\p{Lu}{4,20}[:!]) (?=.{0,20}\p{Ll})"  # A label in capitals is folded on its own.
)
# A line that was wrapped in the middle of a sentence.
_WRAPPED = regex.compile(r"(?<=[^\n]{20}[\w,]) ?\r?\n *+(?=\p{Ll})")
_PLACES_TO_HALVE = [regex.compile(each) for each in (r"[,;:]\s+|[，；、]", r"\s+", r"[^\0]")]
_INSIDE = "\0"


@dataclass(frozen=True)
class Cutter:
    """Cuts a text with markup into lines, sentences or halves.

    Each method that cuts gives the spans that are left to translate.
    """

    text: str
    marks: Sequence[Mark]

    def whole(self) -> list[Span]:
        return self.cut((0, len(self.text)), [])

    def lines(self) -> list[Span]:
        """Cut at line breaks, between columns, and at the marks that part a text."""
        prose = self.prose
        breaks = [b.end() for b in _BREAK.finditer(prose) if not _WRAPPED.match(prose, b.start())]
        parting = [p for m in self.marks if m.role is Role.PARTS for p in (m.start, m.end)]
        return self.cut((0, len(self.text)), sorted([*breaks, *parting]))

    def sentences(self, span: Span, find_ends: Callable[[str], list[int]]) -> list[Span]:
        """Cut a span into sentences, at the places that `find_ends` gives.

        `find_ends` sees the text without opening and closing marks, so `.</b> Next` has an end.
        """
        start, end = span
        if not self.marks:
            return self.cut(span, [start + place for place in find_ends(self.text[start:end])])
        places = [place for place in range(start, end) if self.prose[place] != _INSIDE]
        for mark in self.marks_in(span):  # A mark that stands alone passes for a name.
            if mark.role is Role.STANDS:
                places[(at := bisect_left(places, mark.start)) : at] = [mark.start] * 3
        seen = "".join(self.prose[place] for place in places).replace(_INSIDE, "X")
        return self.cut(span, [self._after_closing(places[at - 1] + 1) for at in find_ends(seen)])

    def halves(self, span: Span) -> list[Span]:
        """Cut near the middle: at a comma, or else at a space, or else anywhere between marks."""
        start, end = span
        for pattern in _PLACES_TO_HALVE:
            places = [found.end() for found in pattern.finditer(self.prose, start, end - 1)]
            if near := [p for p in places if abs(2 * p - start - end) <= (end - start) / 2]:
                places = near
                break
        if not places:
            return [span]
        return self.cut(span, [min(places, key=lambda place: abs(2 * place - start - end))])

    def cut(self, span: Span, places: Sequence[int]) -> list[Span]:
        parts = pairwise([span[0], *places, span[1]])
        return [self._trimmed(*part) for part in parts if _LETTER.search(self.prose, *part)]

    def marks_in(self, span: Span) -> list[Mark]:
        first, last = (bisect_left(self.marks, place, key=lambda m: m.start) for place in span)
        return list(self.marks[first:last])

    def part(self, span: Span) -> tuple[str, list[Mark]]:
        """Return a span's text, and its marks with their places in that."""
        start, end = span
        marks = self.marks_in(span)
        moved = [replace(mark, start=mark.start - start, end=mark.end - start) for mark in marks]
        return self.text[start:end], moved

    @cached_property
    def prose(self) -> str:
        """The text with its marks blanked out, so that no pattern matches inside one."""
        parts, at = [], 0
        for mark in self.marks:
            parts += [self.text[at : mark.start], _INSIDE * len(mark.text)]
            at = mark.end
        return "".join(parts) + self.text[at:]

    @cached_property
    def _by_start(self) -> dict[int, Mark]:
        return {mark.start: mark for mark in self.marks}

    @cached_property
    def _by_end(self) -> dict[int, Mark]:
        return {mark.end: mark for mark in self.marks}

    @cached_property
    def _partners(self) -> dict[Mark, Mark]:
        return partners_of(self.marks)

    def _after_closing(self, place: int) -> int:
        while (mark := self._by_start.get(place)) and mark.role is Role.CLOSES:
            place = mark.end
        return place

    def _trimmed(self, start: int, end: int) -> Span:
        """Set aside what surrounds the words, such as a pair of tags around all of them."""
        while True:
            before, after = (edge.match(self.prose, start, end) for edge in (_BEFORE, _AFTER))
            assert before and after
            start, end = before.end(), after.start()
            first, last = self._by_start.get(start), self._by_end.get(end)
            if first and last and self._partners.get(first) == last:
                start, end = first.end, last.start
            elif first and self._reaches_out(first, start, end):
                start = first.end
            elif last and self._reaches_out(last, start, end):
                end = last.start
            else:
                return start, end

    def _reaches_out(self, mark: Mark, start: int, end: int) -> bool:
        partner = self._partners.get(mark)
        return mark.role is Role.PARTS or bool(partner and not start <= partner.start < end)


def gaps(text: str, spans: Sequence[Span]) -> Iterator[str]:
    """Yield what stands before, between and after the spans."""
    bounds = [0, *(place for span in spans for place in span), len(text)]
    return (text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))
