"""Constraints for the beam search.

Tokens that break a constraint are ruled out, and so is an end before all is met. That alone would
leave the model to ramble, so some more prefixes stay beside the beam: those that have met more than
the likelier ones have. This follows dynamic beam allocation (Post and Vilar, 2018).
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from fairseq_ext.engine.search.decoding import Candidates, Decoding, Found

# In nats. It keeps a long detour to a constraint from winning by its mean score.
_MOST_BEHIND_AN_END = 6.0
RULED_OUT = -1


class Constraint(Protocol):
    """An automaton over one source's output tokens. Its states are numbers, and it starts at 0."""

    @property
    def reach(self) -> float:
        """How many nats behind the best prefix another may be, if it has made more progress."""

    def after(self, state: int, token: int) -> int:
        """Return the next state, or `RULED_OUT`."""

    def progress(self, state: int) -> int:
        """Return a number that grows as the constraint is being met."""

    def wanted(self, state: int, is_ending: bool) -> Sequence[int]:
        """Return the tokens that make progress, or those that may where the model wants to end."""

    def missing(self, state: int, tokens: Sequence[int]) -> float:
        """Return the most nats that it is worth to get what a hypothesis lacks. 0 lets it end."""


class Guide:
    """Holds a beam search to each source's constraint, and tracks the state of each prefix."""

    def __init__(self, constraints: Sequence[Constraint | None]) -> None:
        self._constraints, self._states = constraints, np.zeros(len(constraints), int)
        self.is_constrained = np.array([each is not None for each in constraints])
        # For each source, the log-probability below which a hypothesis is of no use.
        self._floors = np.full(len(constraints), -np.inf)
        # [rows, candidates] each, for the candidates of this step.
        self._next = self._progress = np.zeros((0, 0), int)

    def candidates(self, decoding: Decoding, count: int, are_last: np.ndarray) -> Candidates:
        """Return the `count` best tokens and the wanted ones. Rows that `are_last` must end."""
        sources, states = decoding.prefixes.sources.tolist(), self._states.tolist()
        rows = {row: own for row, each in enumerate(sources) if (own := self._constraints[each])}
        wanted = {row: constraint.wanted(states[row], False) for row, constraint in rows.items()}
        also = np.full((len(sources), max(map(len, wanted.values()), default=0)), -1)
        for row, tokens in wanted.items():
            also[row, : len(tokens)] = tokens
        found = decoding.best(count, also, are_last)
        self._next, self._progress = np.zeros((2, *found.tokens.shape), int)
        for row, constraint in rows.items():
            following = self._follow(constraint, decoding, row, found, bool(are_last[row]))
            self._next[row] = following
            self._progress[row] = [constraint.progress(max(each, 0)) for each in following]
        totals = decoding.prefixes.log_probabilities[:, None] + found.log_probabilities
        is_out = (self._next == RULED_OUT) | (totals < self._floors[sources, None])
        return found._replace(scores=np.where(is_out, -np.inf, found.scores))

    def choose(
        self,
        order: np.ndarray,
        sources: np.ndarray,
        scores: np.ndarray,
        kept: np.ndarray,
        room: int,
    ) -> np.ndarray:
        """Return which candidates go on: those that are `kept`, and up to `room` more of a source.

        `order` has the candidates' numbers, with each source's together and its best first.
        """
        goes_on, progress = kept.copy(), self._progress.ravel()[order]
        for first, last in pairwise(np.flatnonzero(np.diff(sources, prepend=-1, append=-1))):
            if constraint := self._constraints[sources[first]]:
                is_near = scores[first:last] >= scores[first] - constraint.reach
                own = progress[first:last][is_near]
                # A candidate is beaten by each likelier one that has come at least as far.
                beaten = np.tril(own[None, :] >= own[:, None], -1).sum(1)
                ahead = np.flatnonzero((own > own[0]) & ~kept[first:last][is_near])
                goes_on[first + ahead[np.lexsort((-own[ahead], beaten[ahead]))[:room]]] = True
        self._states = self._next.ravel()[order[goes_on]]
        return goes_on

    def useful(self, lists: list[list[Found]]) -> list[list[Found]]:
        """Return the hypotheses that no later one has put out of the running."""
        pairs = zip(lists, self._floors - 1e-3, strict=True)
        return [[each for each in own if each.log_probability >= floor] for own, floor in pairs]

    def _follow(
        self, constraint: Constraint, decoding: Decoding, row: int, found: Candidates, is_last: bool
    ) -> list[int]:
        """Return the state after each of a row's candidates."""
        prefixes, end = decoding.prefixes, decoding.special.end
        state, tokens = int(self._states[row]), found.tokens[row].tolist()
        following = [state if token == end else constraint.after(state, token) for token in tokens]
        if not is_last and end not in tokens:
            return following
        written, source = prefixes.tokens[row, 1:].tolist(), prefixes.sources[row]
        for place, token in enumerate(tokens):
            is_possible = following[place] != RULED_OUT and found.scores[row, place] > -math.inf
            if is_possible and (is_last or token == end):
                missing = constraint.missing(following[place], [*written, token])
                total = prefixes.log_probabilities[row] + found.log_probabilities[row, place]
                floor = total - (missing or _MOST_BEHIND_AN_END)
                self._floors[source] = max(self._floors[source], floor)
                following[place] = RULED_OUT if missing else following[place]
        if tokens[0] != end or following[0] != RULED_OUT:
            return following
        only = constraint.wanted(state, True)  # What else follows a wanted end would be made up.
        return [
            s if token in only else RULED_OUT for s, token in zip(following, tokens, strict=True)
        ]
