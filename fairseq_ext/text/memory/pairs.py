"""An approved translation, and the same as a match for a new source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

CLOSE = 0.5  # Below this closeness, a match is only an example of its words.


class Pair(NamedTuple):
    """A source with its approved translation.

    `context` tells equal sources apart, as gettext's `msgctxt` does.
    """

    source: str
    translation: str
    context: str = ""


@dataclass(frozen=True)
class Match:
    """A pair from the memory whose source resembles a new source.

    `closeness` is 1 less the share of words that differ between the two sources.
    """

    source: str
    translation: str
    closeness: float
    count: int = 1  # How often the memory holds this pair.


# For each sentence of a source: the pairs that are closest to it, and some for its other words.
Examples = Mapping[str, Sequence[Match]]
