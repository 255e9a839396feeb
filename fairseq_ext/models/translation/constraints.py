"""What a segment demands of its translation, in a model's tokens."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from fairseq_ext.engine.search.guide import RULED_OUT, Constraint
from fairseq_ext.text.masking.demands import Demands
from fairseq_ext.text.masking.segment import Segment

_WAYS_TO_SPELL = 2  # Of the tokens that begin a wanted text, the longest are tried.
_LONGEST_TOKEN = 24
# In nats. A term that costs more stands in the wrong place, or in a sentence that was made up for it.
_WORTH_OF_A_TERM = 9.0


class Spellings:
    """The text that each of a model's tokens adds to an output."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._tokens = {text: token for token, text in reversed(list(enumerate(texts)))}

    def of(self, token: int) -> str:
        """An output layer may have more rows than the tokenizer has tokens."""
        return self._texts[token] if token < len(self._texts) else ""

    def beginning(self, text: str) -> list[int]:
        starts = (text[:length] for length in range(min(len(text), _LONGEST_TOKEN), 0, -1))
        return [self._tokens[start] for start in starts if start in self._tokens][:_WAYS_TO_SPELL]


class SegmentConstraint:
    """A `Constraint`. A term is also met by an inflected form, which shows only at the end."""

    def __init__(self, segment: Segment, spellings: Spellings, *, with_terms: bool) -> None:
        self._segment, self._spellings, self._with_terms = segment, spellings, with_terms
        terms = segment.terms.values() if with_terms else ()
        forms = [[segment.mask(form) for form in allowed] for allowed in terms]
        self._demands = demands = Demands(segment.masked, segment.kept, forms)
        self._progress = cache(demands.progress)
        self._wanted: dict[tuple[int, bool], list[int]] = {}

    def after(self, state: int, token: int) -> int:
        following = self._demands.after(state, self._spellings.of(token))
        return RULED_OUT if following is None else following

    def progress(self, state: int) -> int:
        return self._progress(state)

    def wanted(self, state: int, is_ending: bool) -> Sequence[int]:
        if (state, is_ending) not in self._wanted:
            texts = self._demands.wanted(state, is_ending=is_ending)
            tokens = {token for text in texts for token in self._spellings.beginning(text)}
            self._wanted[state, is_ending] = sorted(tokens)
        return self._wanted[state, is_ending]

    def missing(self, state: int, tokens: Sequence[int]) -> float:
        if not self._demands.has_marks(state):
            return math.inf
        if not self._with_terms:
            return 0.0
        written = "".join(map(self._spellings.of, tokens))
        return _WORTH_OF_A_TERM * self._segment.count_missed_terms(self._segment.unmask(written))


def constraints_for(segment: Segment, spellings: Callable[[], Spellings]) -> list[Constraint | None]:
    """Return the constraints to try in turn: with the terms, with the marks alone, and none."""
    tries: list[Constraint | None] = []
    if segment.terms:
        tries.append(SegmentConstraint(segment, spellings(), with_terms=True))
    if segment.kept:
        tries.append(SegmentConstraint(segment, spellings(), with_terms=False))
    return [*tries, None]
