"""What a segment demands of its translation, in a model's tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from fairseq_ext.engine.search.guide import RULED_OUT
from fairseq_ext.text.masking.demands import Demands
from fairseq_ext.text.masking.segment import Segment

_WAYS_TO_SPELL = 2  # Of the tokens that begin a wanted text, the longest are tried.
_LONGEST_TOKEN = 24


class Spellings:
    """The text that each of a model's tokens adds to an output."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._tokens = {text: token for token, text in reversed(list(enumerate(texts)))}

    def of(self, token: int) -> str:
        """Return a token's text, or "" for a row of the output layer that has no token."""
        return self._texts[token] if token < len(self._texts) else ""

    def beginning(self, text: str) -> list[int]:
        starts = (text[:length] for length in range(min(len(text), _LONGEST_TOKEN), 0, -1))
        return [self._tokens[start] for start in starts if start in self._tokens][:_WAYS_TO_SPELL]


@dataclass(frozen=True)
class Effort:
    """How hard one constrained search tries, in nats. Terms worth nothing are not looked for."""

    reach: float
    worth_of_a_term: float

    @property
    def forces(self) -> bool:
        """Whether the search forces marks and terms in at any cost, so a person has to check."""
        return self.reach == math.inf


# A term that costs more stands in the wrong place, or in a clause that was made up for it.
_USUAL = Effort(reach=30.0, worth_of_a_term=9.0)


def efforts_for(segment: Segment) -> list[Effort | None]:
    """Return the searches to try in turn, until one finds a hypothesis. None is unconstrained."""
    efforts: list[Effort | None] = [_USUAL] if segment.terms else []
    if segment.translates_terms:  # No other way to the terms is left.
        efforts.append(Effort(math.inf, math.inf))
    if segment.kept:
        efforts += [Effort(_USUAL.reach, 0), Effort(math.inf, 0)]
    return [*efforts, None]


class SegmentConstraint:
    """A `Constraint` on tokens that demands a segment's markup and terms.

    Whether an inflected form meets a term shows only at the end.
    """

    def __init__(self, segment: Segment, spellings: Spellings, effort: Effort) -> None:
        self._segment, self._spellings, self._effort = segment, spellings, effort
        self.reach = effort.reach
        terms = segment.terms.values() if effort.worth_of_a_term else ()
        forms = [[segment.mask(form) for form in allowed] for allowed in terms]
        self._demands = Demands(segment.masked, segment.kept, forms, segment.addresses)
        self.progress = cache(self._demands.progress)
        self._wanted: dict[tuple[int, bool], list[int]] = {}

    def after(self, state: int, token: int) -> int:
        following = self._demands.after(state, self._spellings.of(token))
        return RULED_OUT if following is None else following

    def wanted(self, state: int, is_ending: bool) -> Sequence[int]:
        if (state, is_ending) not in self._wanted:
            texts = self._demands.wanted(state, is_ending=is_ending and not self._effort.forces)
            tokens = {token for text in texts for token in self._spellings.beginning(text)}
            self._wanted[state, is_ending] = sorted(tokens)
        return self._wanted[state, is_ending]

    def missing(self, state: int, tokens: Sequence[int]) -> float:
        if not self._demands.has_marks(state):
            return math.inf
        if not self._effort.worth_of_a_term:
            return 0.0
        text = self._segment.unmask("".join(map(self._spellings.of, tokens)))
        missed = self._segment.count_missed_terms(text)
        return missed and missed * self._effort.worth_of_a_term
