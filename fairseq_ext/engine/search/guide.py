"""Hard constraints for the beam search.

Tokens that break a constraint are ruled out, and so is an end before all is met. That alone would
leave the model to ramble, so some more prefixes stay beside the beam: those that have met more than
the likelier ones have. This follows dynamic beam allocation (Post and Vilar, 2018).
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fairseq_ext.engine.search.decoding import Candidates, Decoding

_MOST_BEHIND = 30.0  # In nats, behind a source's best prefix or hypothesis.


class Constraint(Protocol):
    """An automaton over one source's output tokens. Its states are numbers, and it starts at 0."""

    def after(self, state: int, token: int) -> int | None:
        """Return the next state, or None if the token is ruled out."""

    def progress(self, state: int) -> int:
        """Return a number that grows as the constraint is being met."""

    def wanted(self, state: int, is_ending: bool) -> Sequence[int]:
        """Return the tokens that make progress, or those that may where the model wants to end."""

    def may_end(self, state: int, tokens: Sequence[int]) -> bool: ...


class Guide:
    """The constraints of a batch's sources, and the state of each prefix."""

    def __init__(self, constraints: Sequence[Constraint | None]) -> None:
        self._constraints, self._states = constraints, np.zeros(len(constraints), int)
        self._best_finished = np.full(len(constraints), -np.inf)
        # [rows, candidates] each, for the candidates of this step.
        self._next = self._progress = np.zeros((0, 0), int)

    def candidates(self, decoding: Decoding, count: int, are_last: np.ndarray) -> Candidates:
        """The `count` best tokens and the wanted ones. `are_last` marks the rows at their limit."""
        prefixes, end = decoding.prefixes, decoding.special.end
        rows = [
            (row, constraint, state)
            for row, (source, state) in enumerate(zip(prefixes.sources, self._states.tolist(), strict=True))
            if (constraint := self._constraints[source])
        ]
        wanted = [constraint.wanted(state, False) for _, constraint, state in rows]
        also = np.full((len(prefixes), max(map(len, wanted), default=0)), -1)
        for (row, _, _), tokens in zip(rows, wanted, strict=True):
            also[row, : len(tokens)] = tokens
        found = decoding.best(count, also)
        following, progress = np.zeros((2, *found.tokens.shape), int)
        for row, constraint, state in rows:
            tokens = found.tokens[row].tolist()
            written = prefixes.tokens[row, 1:]
            may_end = end in tokens and constraint.may_end(state, written.tolist())
            # What follows an end that the model wanted would be made up.
            only = constraint.wanted(state, True) if tokens[0] == end and not may_end else None
            states = [
                (state if may_end else None)
                if token == end
                else constraint.after(state, token) if only is None or token in only else None
                for token in tokens
            ]
            if are_last[row]:
                states = [s if s is not None and constraint.may_end(s, [*written, t]) else None for s, t in zip(states, tokens, strict=True)]
            following[row] = [-1 if each is None else each for each in states]
            progress[row] = [0 if each is None else constraint.progress(each) for each in states]
        self._next, self._progress = following, progress
        return found._replace(scores=np.where(following < 0, -np.inf, found.scores))

    def constrains(self, sources: np.ndarray) -> np.ndarray:
        return np.array([each is not None for each in self._constraints])[sources]

    def note_finished(self, source: int, score: float) -> None:
        self._best_finished[source] = max(self._best_finished[source], score)

    def choose(
        self, order: np.ndarray, sources: np.ndarray, scores: np.ndarray, is_kept: np.ndarray, room: int
    ) -> np.ndarray:
        """Return which candidates go on: those that are kept, and up to `room` more of a source.

        `order` has the candidates' numbers, with each source's together and its best first.
        """
        goes_on, progress = is_kept.copy(), self._progress.ravel()[order]
        bounds = np.flatnonzero(np.diff(sources, prepend=-1, append=-1))
        for first, last in zip(bounds[:-1], bounds[1:], strict=True):
            if self._constraints[sources[first]] is None:
                continue
            least = max(scores[first], self._best_finished[sources[first]]) - _MOST_BEHIND
            near = first + np.count_nonzero(scores[first:last] >= least)
            goes_on[near:last], own = False, progress[first:near]
            # A candidate is beaten by each likelier one that has come at least as far.
            beaten = np.tril(own[None, :] >= own[:, None], -1).sum(1)
            ahead = np.flatnonzero((own > own[:1]) & ~goes_on[first:near])
            goes_on[first + ahead[np.lexsort((-own[ahead], beaten[ahead]))[:room]]] = True
        return goes_on

    def advance(self, chosen: np.ndarray) -> None:
        """The candidates with these numbers become the prefixes."""
        self._states = self._next.ravel()[chosen]
