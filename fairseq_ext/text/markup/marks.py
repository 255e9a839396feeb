"""A piece of markup, as the search sees it and as the guard does."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    STANDS = auto()  # A placeholder, an address, an empty tag, or code with its delimiters.
    OPENS = auto()  # The inside of a pair is translated. Pairs nest, and hold no boundary.
    CLOSES = auto()
    PARTS = auto()  # A boundary: the text on either side is translated on its own.


@dataclass(frozen=True)
class Mark:
    """A span of markup that is copied as it is. Marks with `keeps_order` must not change places."""

    start: int
    end: int
    text: str
    role: Role
    keeps_order: bool = False


class Kind(Enum):
    TAG = auto()
    PRINTF = auto()
    BRACES = auto()
    NAME = auto()  # Any other placeholder with a name.
    NUMBERED = auto()  # Qt's `%1`, which is also a Turkish percentage.
    ADDRESS = auto()
    CHOICE = auto()
    CODE = auto()
    LINK = auto()
    EMPHASIS = auto()
    ENTITY = auto()
    PREFIX = auto()
    LAYOUT = auto()


@dataclass(slots=True)
class Token:
    """A mark with what the guard needs to know about it.

    Any translation must hold a token with the same `key`, unless that is None. `inside` is a part
    of the token that may hold placeholders. `partner` is the start of a pair's other half.
    """

    start: int
    end: int
    kind: Kind
    key: Hashable = None
    role: Role = Role.STANDS
    keeps_order: bool = False
    inside: str = ""
    partner: int | None = None
    is_lone: bool = False  # A half of a tag whose other half is missing or out of place.


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Return the text with a NUL in place of each character of the spans."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = "\0" * (end - start)
    return "".join(characters)
