"""A sentence as a model reads it, and its translation as the user gets it."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import regex

from fairseq_ext.text.language import language_of
from fairseq_ext.text.markup import Mark, Role, breaks_markup, without_markup
from fairseq_ext.text.masking.alphabet import UNKNOWN, Alphabet
from fairseq_ext.text.masking.capitals import folded, is_in_capitals
from fairseq_ext.text.masking.stand_ins import StandIns
from fairseq_ext.text.masking.wrapping import unwrapped, wrapped_like
from fairseq_ext.text.memory.pairs import Examples, Match
from fairseq_ext.text.terms import meets, term_spans, with_translated_terms
from fairseq_ext.text.typography import apply_typography

# Soft hyphens, zero-width spaces and marks of direction. Joiners stay, since they shape letters.
INVISIBLE = r"\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_INVISIBLE = regex.compile(f"[{INVISIBLE}]")
_NO_BREAK = regex.compile(r"(?<!\w)\w++(?:[\xa0\u202f\u2009][\w%°€$£]++)++")
_STRAY_SPACE = regex.compile(r" [.,](?!\S)")  # A model may set a mask off from the next mark.
_IN_NO_VOCABULARY = "\U000f0000"  # A private character, which a tokenizer reads as unknown.

Terms = Mapping[str, Sequence[str]]  # For each source term its translations, the preferred first.


@dataclass(frozen=True)
class Request:
    """A text to translate, with its terms and what a translation memory has for it."""

    text: str
    terms: Terms = field(default_factory=dict)
    examples: Examples = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """How one model reads one source."""

    alphabet: Alphabet
    language: Callable[[], str | None]  # The source's. Finding it takes time, so few sources ask.
    is_by_sentence: bool  # Otherwise the model knows documents, with their line breaks and tags.


class Segment:
    """A part of a source that is translated on its own. `marks` are those inside it.

    `masked` is what the model reads. `kept` has the marks and the masks in it, which a translation
    must hold, and `terms` the translations that are allowed for each of its terms. `examples`
    are the memory's pairs that its translation may follow.
    """

    def __init__(
        self,
        text: str,
        marks: Sequence[Mark],
        reading: Reading,
        terms: Terms | None = None,
        *,
        translates_terms: bool = False,
    ) -> None:
        self.text, self.marks, self._reading = text, marks, reading
        self._stand_ins = StandIns(text, reading.alphabet)
        bounds = [0, *(place for mark in marks for place in (mark.start, mark.end)), len(text)]
        stretches = [text[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
        self._is_folded = is_in_capitals(" ".join(stretches))
        self.terms, self.translates_terms = dict(terms or {}), translates_terms
        self.kept: list[Mark] = []
        self.examples: list[Match] = []
        self.masked = ""
        self._masks: list[Mark] = []  # Those of characters, and not of markup.
        partners = partners_of(marks)
        for number, stretch in enumerate(stretches):
            plain = self._plain(stretch, number, is_target=False)
            if translates_terms:
                preferred = {term: allowed[0] for term, allowed in self.terms.items()}
                plain = with_translated_terms(plain, preferred, reading.language())
            for form, is_mask in self._stand_ins.of_text(plain):
                self._append(form, Mark(0, 0, form, Role.STANDS) if is_mask else None)
                self._masks += self.kept[-1:] if is_mask else []
            for mark in marks[number : number + 1]:
                partner = partners.get(mark)
                if reading.is_by_sentence:
                    form = self._stand_ins.padded(mark, partner)
                else:
                    form = self._stand_ins.of_mark(mark, partner)
                if mark.role is not Role.STANDS and not partner:
                    mark = replace(mark, role=Role.STANDS, keeps_order=True)
                self._append(form, mark)

    @property
    def has_words(self) -> bool:
        """Whether the model can read anything that it might translate."""
        masks = sum(sum(map(str.isalpha, mark.text)) for mark in self.kept)
        return sum(map(str.isalpha, self.masked)) > masks

    @property
    def addresses(self) -> set[str]:
        """The masked forms of marks, such as URLs, that would absorb a hyphen and a next word."""
        alone = (mark.text for mark in self.marks if mark.role is Role.STANDS)
        return {self._stand_ins.forms[text] for text in alone if breaks_markup(f"{text}-a", text)}

    def holds(self, term: str) -> bool:
        """Whether the segment contains a source term."""
        return bool(term_spans(self._prose, term, self._reading.language()))

    @cached_property
    def _prose(self) -> str:
        return self._plain(without_markup(self.text), 0, is_target=False)

    def count_missed_terms(self, text: str) -> int:
        if not self.terms:
            return 0
        language = language_of(text)
        return sum(
            not any(meets(text, each, language, self.text) for each in own)
            for own in self.terms.values()
        )

    def with_terms_translated(self) -> "Segment":
        """Return the segment with each term's translation in its place, for the model to copy."""
        mixed = Segment(self.text, self.marks, self._reading, self.terms, translates_terms=True)
        mixed.examples = self.examples
        return mixed

    def with_every_mask(self, written: str) -> str:
        """Put each lost mask of a character back, at about its place in the source."""
        for mask in self._masks:
            if written.count(mask.text) < self.masked.count(mask.text, 0, mask.end):
                places = [0, *(found.start() for found in regex.finditer(" |$", written))]
                at = min(places, key=lambda p: abs(p - len(written) * mask.end / len(self.masked)))
                written = f"{written[:at]} {mask.text} {written[at:].lstrip()}".strip()
        return written

    def mask(self, translation: str) -> str:
        """Return a translation as the model would have written it."""
        return self._mask(translation).replace(UNKNOWN, _IN_NO_VOCABULARY)

    def unmask(self, written: str) -> str:
        """Return what the model wrote as the user gets it."""
        text = self._unmask(written)
        if not self.text.isascii():
            for joined in _NO_BREAK.findall(self.text):  # Such as a number and its unit.
                text = text.replace(" ".join(joined.split()), joined)
        return wrapped_like(text, self.text) if self._reading.is_by_sentence else text

    def _append(self, form: str, mark: Mark | None) -> None:
        start = len(self.masked)
        self.masked += form
        if mark:
            self.kept.append(replace(mark, start=start, end=len(self.masked), text=form))

    def _plain(self, stretch: str, number: int, *, is_target: bool = True) -> str:
        """Return the text between two marks without what the model is not used to."""
        if not stretch.isascii():
            stretch = unicodedata.normalize("NFC", _INVISIBLE.sub("", stretch))
        if self._reading.is_by_sentence:
            stretch = unwrapped(stretch)
        if self._is_folded:
            return folded(stretch, self._reading.alphabet, is_start=not number, is_target=is_target)
        return stretch

    @cached_property
    def _mask(self) -> Callable[[str], str]:
        return self._stand_ins.masking(self._plain)

    @cached_property
    def _unmask(self) -> Callable[[str], str]:
        def between(stretch: str, number: int) -> str:
            if number and (stray := _STRAY_SPACE.match(stretch)) and stray[0] not in self.text:
                stretch = stretch[1:]
            stretch = apply_typography(stretch, self._reading.alphabet.typography)
            return stretch.upper() if self._is_folded else stretch

        return self._stand_ins.unmasking(between)


def partners_of(marks: Sequence[Mark]) -> dict[Mark, Mark]:
    """Return the other half of each pair that is whole."""
    partners, opened = {}, []
    for mark in marks:
        if mark.role is Role.OPENS:
            opened.append(mark)
        elif mark.role is Role.CLOSES and opened:
            partners[mark] = opened.pop()
            partners[partners[mark]] = mark
    return partners
