"""An approved translation, and the same as a match for a new source."""

from dataclasses import dataclass
from typing import NamedTuple


class Pair(NamedTuple):
    """`context` tells equal sources apart, as gettext's `msgctxt` does."""

    source: str
    translation: str
    context: str = ""


@dataclass(frozen=True)
class Match:
    """`closeness` is 1 less the share of words that differ between its source and the new one."""

    source: str
    translation: str
    closeness: float
    count: int = 1  # How often the memory holds this pair.
