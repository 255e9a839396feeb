"""Stretches of lines that share a flaw, found from weak evidence on each line."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np


class Pair(NamedTuple):
    source: str
    reference: str
    translation: str = ""  # The decoder's, where there are lists.


@dataclass(frozen=True)
class Stretch:
    """The lines from `start` to before `stop`, counted from 0, and what is wrong with them."""

    start: int
    stop: int
    flaw: str
    evidence: float  # The log odds against these lines being sound.


def find_stretches(
    pairs: Sequence[Pair], evidence: np.ndarray, flaws: list[str], cost: float
) -> list[Stretch]:
    """Return the flawed stretches on the best path through the lines, by Viterbi's algorithm.

    `evidence` is [lines, flaws], in log odds against a sound line. Each change of state costs
    `cost`, so a stretch must earn its beginning and its end.
    """
    gains = np.pad(evidence, ((0, 0), (1, 0)))  # The state 0 is the sound one.
    # In a sorted file, one odd pair may stand many times in a row. It testifies only once.
    gains[[line for line in range(1, len(pairs)) if pairs[line][:2] == pairs[line - 1][:2]]] = 0
    totals = np.full(gains.shape[1], -np.inf)
    totals[0] = 0
    leaders, is_entered = [], np.zeros(gains.shape, bool)
    for line, row in enumerate(gains):
        leaders.append(int(totals.argmax()))
        from_leader = totals[leaders[-1]] - cost
        is_entered[line] = totals < from_leader
        totals = np.maximum(totals, from_leader) + row

    state, backwards = int(totals.argmax()), []
    for line in reversed(range(len(gains))):
        backwards.append(state)
        if is_entered[line, state]:
            state = leaders[line]

    found, stop = [], 0
    for state, lines in groupby(reversed(backwards)):
        start, stop = stop, stop + len(list(lines))
        if state:
            total = float(gains[start:stop, state].sum())
            found.append(Stretch(start, stop, flaws[state - 1], total))
    return found
