"""What a segment's translation has to hold, as an automaton that reads it a character at a time.

Tokens cut through marks as they please, so characters are what can be checked. The automaton is
built as the search walks it, and its states are numbers.
"""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_ext.text.markup import Mark, Role
from fairseq_ext.text.markup.syntax import SPACED

_SYNTAX = set("<>{}[]%*`$&@\\|~_+#=^")  # Outside marks, these are allowed only as in the source.
_JOINS = re.compile(SPACED)
_SURELY_A_MARK = 4  # So many of its characters, with one that is no letter, are no chance.
_SHORTEST_IN_A_COMPOUND = 5
_MOST_READINGS = 8
_GOES_ON_AN_ADDRESS = "-/_#=~&+"
_TOP = -1
# The kinds of characters, each as an example that no mark or term holds.
_SPACE, _LETTER, _SIGN = " ", "\ua66e", "\u2e2e"


@dataclass(frozen=True)
class _Wanted:
    """A mark with its rules. Other marks are given as bits, by their numbers."""

    text: str
    role: Role
    inside: int  # The number of the pair that it stands in, or that it closes.
    follows: int  # The marks that have to come before it.
    not_after: str  # The kind of character that may not stand before it.
    not_before: str  # The kind, and the very characters, that may not follow it.
    has_words: bool  # Whether the pair that it opens holds any text of its own.
    ends_text: bool


class _Reading(NamedTuple):
    """A possible reading of the text so far, in which `*` may be a mark or the start of `**`."""

    done: int = 0
    inside: int = _TOP
    filled: int = 0  # The pairs that have got their text.
    mark: int | None = None  # The mark that is being written, and how much of it is there.
    written: int = 0
    refuses: str = ""


class _State(NamedTuple):
    readings: frozenset[_Reading]
    last: str = ""  # The kind of the last character, if there is one.
    met: int = 0  # The terms, as bits.
    begun: str = ""  # The end of the text, as far as it begins a term that is not met.


class Demands:
    """An automaton over characters that checks a translation's markup and terms.

    Each of `marks` stands once, nested as in `source`, and one form of each of `terms`.

    Nothing may be joined to the marks in `addresses`. State 0 is the start.
    """

    def __init__(
        self,
        source: str,
        marks: Sequence[Mark],
        terms: Sequence[Sequence[str]],
        addresses: Container[str] = (),
    ) -> None:
        self._marks, self._terms = _with_rules(source, marks, addresses), terms
        in_marks = "".join(mark.text for mark in marks)
        free = {c for c in set(source) if source.count(c) > in_marks.count(c)}
        self._reserved = _SYNTAX.intersection(in_marks) - free
        self._forms = [[_as_matched(form) for form in forms] for forms in terms]
        in_terms = "".join(form for forms in self._forms for form in forms)
        self._telling = set(in_marks + in_terms + in_terms.upper() + _GOES_ON_AN_ADDRESS)
        self._states = [_State(frozenset([_Reading()]))]
        self._numbers = {self._states[0]: 0}
        self._steps: list[dict[str, int | None]] = [{}]

    def after(self, state: int, text: str) -> int | None:
        """Return the state after more text, or None if the text breaks a rule."""
        for character in text:
            steps = self._steps[state]
            if character not in steps:
                like = character if character in self._telling else _kind(character)
                if like not in steps:
                    steps[like] = self._number(self._step(self._states[state], like))
                steps[character] = steps[like]
            if (following := steps[character]) is None:
                return None
            state = following
        return state

    def has_marks(self, state: int) -> bool:
        everything = (1 << len(self._marks)) - 1
        return any(each.done == everything for each in self._states[state].readings)

    def progress(self, state: int) -> int:
        """Count the characters of demanded marks and terms that are written, plus one for each."""
        own = self._states[state]
        marks = max(
            sum(len(mark.text) + 1 for i, mark in enumerate(self._marks) if each.done >> i & 1)
            + each.written
            for each in own.readings
        )
        terms = sum(len(max(f, key=len)) + 1 for i, f in enumerate(self._forms) if own.met >> i & 1)
        if self.has_marks(state) and own.met.bit_count() == len(self._terms):
            return marks + terms
        begun = own.begun.lstrip()
        has_space = own.last == _SPACE or bool(begun) or any(r.written for r in own.readings)
        return marks + terms + len(begun) + has_space

    def wanted(self, state: int, *, is_ending: bool = False) -> set[str]:
        """Return the texts that would bring a mark or a term. At the end, few marks make sense."""
        own, texts = self._states[state], set()
        spaces = [""] if own.last == _SPACE else ["", " "]
        for each in own.readings:
            if each.mark is not None:
                texts.add(self._marks[each.mark].text[each.written :])
                continue
            for mark in (self._marks[number] for number in self._next_marks(each)):
                if not is_ending or mark.role is Role.CLOSES or mark.ends_text:
                    texts.update(space + mark.text for space in spaces)
        begun = own.begun.lstrip()
        for number, forms in enumerate(() if is_ending else self._terms):
            for form in () if own.met >> number & 1 else forms:
                if begun and form.lower().startswith(begun):
                    texts.add(form[len(begun) :])
                texts.add(spaces[-1] + (form if own.last else form[0].upper() + form[1:]))
                if own.last == _SIGN:  # As after a hyphen or a quotation mark.
                    texts.add(form)
        return texts

    def _number(self, state: _State | None) -> int | None:
        if state is not None and state not in self._numbers:
            self._numbers[state] = len(self._states)
            self._states.append(state)
            self._steps.append({})
        return None if state is None else self._numbers[state]

    def _step(self, state: _State, character: str) -> _State | None:
        readings = {r for each in state.readings for r in self._read(each, character, state.last)}
        if any(self._is_committed(each) for each in readings):
            readings = {each for each in readings if each.mark is not None or each.refuses}
        if not readings:
            return None
        most = max(each.done.bit_count() for each in readings)
        best = (each for each in readings if each.done.bit_count() == most or each.written)
        kept = sorted(best, key=lambda r: (-r.done.bit_count(), r.done, str(r)))[:_MOST_READINGS]
        met, begun = state.met, ""
        if any(each.mark is None for each in kept):
            met, begun = self._terms_after(state, character)
        return _State(frozenset(kept), _kind(character), met, begun)

    def _is_committed(self, reading: _Reading) -> bool:
        if reading.mark is None or reading.written < _SURELY_A_MARK:
            return False
        return not self._marks[reading.mark].text[: reading.written].isalpha()

    def _read(self, reading: _Reading, character: str, last: str) -> Iterator[_Reading]:
        if reading.mark is not None:
            if self._marks[reading.mark].text[reading.written] == character:
                yield self._go_on(reading, reading.mark)
            return
        if (kind := _kind(character)) in reading.refuses or character in reading.refuses:
            return
        for number in self._next_marks(reading):
            mark = self._marks[number]
            if mark.text[0] == character and last != mark.not_after:
                yield self._go_on(reading._replace(refuses=""), number)
        inside, filled = reading.inside, reading.filled
        if inside != _TOP and kind != _SPACE:
            if kind == _LETTER and not self._marks[inside].has_words:
                return
            filled |= (kind == _LETTER or character.isalnum() or character == _SIGN) << inside
        if character not in self._reserved:
            yield _Reading(reading.done, inside, filled)

    def _next_marks(self, reading: _Reading) -> Iterator[int]:
        for number, mark in enumerate(self._marks):
            is_open = not reading.done >> number & 1 and mark.inside == reading.inside
            if is_open and reading.done & mark.follows == mark.follows:
                needs_words = mark.role is Role.CLOSES and self._marks[mark.inside].has_words
                if not needs_words or reading.filled >> mark.inside & 1:
                    yield number

    def _go_on(self, reading: _Reading, number: int) -> _Reading:
        """Return the reading with one more character of a mark."""
        mark, inside = self._marks[number], reading.inside
        if reading.written + 1 < len(mark.text):
            return reading._replace(mark=number, written=reading.written + 1)
        if mark.role is not Role.STANDS:
            inside = number if mark.role is Role.OPENS else self._marks[inside].inside
        return _Reading(reading.done | 1 << number, inside, reading.filled, refuses=mark.not_before)

    def _terms_after(self, state: _State, character: str) -> tuple[int, str]:
        start = state.begun or ("" if state.last == _LETTER else " ")
        text, met = start + character.lower(), state.met
        for number, forms in enumerate(self._forms):
            met |= text.endswith(tuple(forms)) << number
        left = [form for i, forms in enumerate(self._forms) if not met >> i & 1 for form in forms]
        ends = (text[first:] for first in range(len(text)))
        return met, next((end for end in ends if any(form.startswith(end) for form in left)), "")


def _as_matched(term: str) -> str:
    """Return the string that the automaton looks for to find a term.

    A short term has to begin a word, or `Art` would be met by `Karte`.
    """
    is_short = len(term) < _SHORTEST_IN_A_COMPOUND and _kind(term[0]) == _LETTER
    return f" {term.lower()}" if is_short else term.lower()


def _kind(character: str) -> str:
    return _SPACE if character.isspace() else _LETTER if _JOINS.match(character) else _SIGN


def _with_rules(source: str, marks: Sequence[Mark], addresses: Container[str]) -> list[_Wanted]:
    """Return the source's marks, each with the rules for where a translation may put it.

    A mark may touch a letter, and a pair a space on its inside, only as in the source.
    """
    wanted: list[_Wanted] = []
    opened, ordered = [_TOP], 0
    for number, mark in enumerate(marks):
        inside, follows = opened[-1], ordered if mark.keeps_order else 0
        ordered |= mark.keeps_order << number
        if mark.role is Role.CLOSES:
            follows |= sum(1 << other for other in range(opened.pop(), number))
        elif mark.role is Role.OPENS:
            opened.append(number)
        before = _SPACE if mark.role is Role.CLOSES else _LETTER
        after = _SPACE if mark.role is Role.OPENS else _LETTER
        if mark.text in addresses:
            after += _GOES_ON_AN_ADDRESS
        wanted.append(
            _Wanted(
                mark.text,
                mark.role,
                inside,
                follows,
                "" if _kind(source[mark.start - 1 : mark.start] or " ") == before else before,
                "" if _kind(source[mark.end : mark.end + 1] or " ") == after else after,
                mark.role is Role.OPENS and _has_words(source, marks[number:]),
                mark.end == len(source),
            )
        )
    return wanted


def _has_words(source: str, marks: Sequence[Mark]) -> bool:
    """Whether the pair that the first mark opens holds a word outside the pairs in it."""
    depth = 0
    for mark, following in zip(marks, marks[1:], strict=False):
        depth += (mark.role is Role.OPENS) - (mark.role is Role.CLOSES)
        if not depth:
            break
        if depth == 1 and any(map(str.isalnum, source[mark.end : following.start])):
            return True
    return False
