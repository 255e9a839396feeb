"""A source as the segments that a model translates, and the way between them and a whole text."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from fairseq_ext.text.language import language_of
from fairseq_ext.text.markup import Accelerator
from fairseq_ext.text.masking.aligning import align
from fairseq_ext.text.masking.alphabet import Alphabet
from fairseq_ext.text.masking.cutting import Cutter, Span, gaps
from fairseq_ext.text.masking.prose import marks_to_copy, with_letters_for_entities
from fairseq_ext.text.masking.segment import Reading, Segment, Terms
from fairseq_ext.text.memory.pairs import Examples
from fairseq_ext.text.memory.wording import words_of
from fairseq_ext.text.sentences import possible_ends, sure_ends
from fairseq_ext.text.words import CHINESE_AND_JAPANESE

_SHARED_WORDS = 0.7  # Not all, since a segment lacks the markup around it.
_ENDS_UNSPACED = re.compile(f"[{CHINESE_AND_JAPANESE}\uff01-\uff5e]$")


class ModelSource:
    """A source, cut into the segments that a model translates one by one.

    With a `limit` of tokens, each sentence is a segment, and none is longer than the limit. Without
    one, as for a model that knows documents, the source is one segment. A source with nothing to
    translate has none. `at_any_stop` cuts also where a stop may end an abbreviation.
    """

    def __init__(
        self,
        text: str,
        alphabet: Alphabet,
        limit: int | None,
        *,
        at_any_stop: bool = False,
    ) -> None:
        self.text, self._limit, self._accelerator = text, limit, Accelerator.of(text)
        plain = self._as_prose(text)
        language = cache(lambda: language_of(plain))
        self._reading = Reading(alphabet, language, is_by_sentence=limit is not None)
        self._cutter = cutter = Cutter(plain, marks_to_copy(plain))
        spans = cutter.whole()
        if limit is not None and spans:
            find_ends = possible_ends if at_any_stop else self._sure_ends
            spans = [span for line in cutter.lines() for span in cutter.sentences(line, find_ends)]
        found = [each for span in spans for each in self._within_limit(span)]
        self._spans, self.segments = [span for span, _ in found], [each for _, each in found]
        self._gaps = list(gaps(plain, self._spans))

    def demand(self, terms: Terms) -> None:
        """Give each term to the segments that hold it, or to the longest segment if none does.

        A glossary may spell a term otherwise than the source does.
        """
        longest = sorted(self.segments, key=lambda each: len(each.text))[-1:]
        held = [{term for term in terms if each.holds(term)} for each in self.segments]
        for term, allowed in terms.items():
            holders = [each for each, own in zip(self.segments, held, strict=True) if term in own]
            for segment in holders or longest:
                segment.terms[term] = allowed

    def show(self, examples: Examples) -> None:
        """Give a sentence's examples from the memory to each segment that overlaps it."""
        sentences = [(set(words_of(sentence)), own) for sentence, own in examples.items()]
        for segment in self.segments if sentences else ():
            words = set(words_of(segment.text))
            for others, own in sentences:
                if len(words & others) >= _SHARED_WORDS * min(len(words), len(others)):
                    segment.examples += own

    def join(self, translations: Sequence[str]) -> str:
        """Return the whole text for a translation of each segment."""
        parts = [self._gaps[0]]
        for text, gap in zip(translations, self._gaps[1:], strict=True):
            # Whether sentences have a space between them is the target language's matter.
            if len(parts) < 2 * len(translations) - 1 and gap in ("", " "):
                gap = "" if _ENDS_UNSPACED.search(text) else " "
            if gap.startswith("::"):  # It ends a sentence of reStructuredText.
                text = text.rstrip(".: \xa0\u202f")
            parts += [text, gap]
        whole = "".join(parts)
        return self._accelerator.restored(whole) if self._accelerator else whole

    def pairs(self, translation: str) -> list[tuple[str, str]]:
        """Return what the model reads and writes, segment by segment, for anyone's translation.

        One that has joined or dropped sentences is paired with the whole source, if that fits.
        """
        if not self.segments:
            return [(self.text, translation)]
        if "&amp;" in self.text and "&amp;" not in translation:
            # Or the model would learn to write "and", and the search would add the entity to that.
            plain = self.text.replace("&amp;", "&")
            return ModelSource(plain, self._reading.alphabet, self._limit).pairs(translation)
        text = _without_edges(self._as_prose(translation), self._gaps[0], self._gaps[-1])
        segments, parts = self.segments, [text]
        if len(segments) > 1:
            parts, are_likely = align(text, self._spans, self._gaps[1:-1])
            if not are_likely and self._uncut:
                segments, parts = [self._uncut], [text]
        return [(each.masked, each.mask(part)) for each, part in zip(segments, parts, strict=True)]

    def _as_prose(self, text: str) -> str:
        bare = self._accelerator.removed(text) if self._accelerator else text
        return with_letters_for_entities(bare)

    def _sure_ends(self, text: str) -> list[int]:
        count_tokens = self._reading.alphabet.count_tokens
        return sure_ends(text, self._reading.language, lambda word: count_tokens(word) == 1)

    def _fits(self, segment: Segment) -> bool:
        if self._limit is None or len(segment.masked.encode()) < self._limit:
            return True
        return self._reading.alphabet.count_tokens(segment.masked) <= self._limit

    def _within_limit(self, span: Span) -> Iterator[tuple[Span, Segment]]:
        segment = Segment(*self._cutter.part(span), self._reading)
        parts = [span] if self._fits(segment) else self._cutter.sentences(span, possible_ends)
        if parts == [span] and not self._fits(segment):
            parts = self._cutter.halves(span)
        if parts != [span]:
            yield from (each for part in parts for each in self._within_limit(part))
        elif segment.has_words:
            yield span, segment

    @cached_property
    def _uncut(self) -> Segment | None:
        span = self._spans[0][0], self._spans[-1][1]
        segment = Segment(*self._cutter.part(span), self._reading)
        return segment if self._fits(segment) else None


def _without_edges(text: str, before: str, after: str) -> str:
    return text.strip().removeprefix(before.strip()).removesuffix(after.strip()).strip()
