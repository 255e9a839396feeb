"""What every format of catalogue has: strings, their languages, and a way to fill them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from fairseq_ext.errors import InputError
from fairseq_ext.lists.catalogues.content import UNWRITABLE
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import MAX_SENTENCE_CHARACTERS
from fairseq_ext.text.memory.pairs import Pair

AUTHOR = "fairseq-ext"  # It signs our comments, so that a later run can replace them.


class State(Enum):
    UNTRANSLATED = auto()
    DRAFT = auto()  # It has a translation that awaits a review.
    APPROVED = auto()


@dataclass(frozen=True)
class Message:
    """One string to translate: an entry, one of its plural forms, or a segment.

    Its texts have no space at either end. `key` is for people, and `context` for the memory.
    """

    line: int
    key: str
    context: str
    source: str
    translation: str
    state: State

    def __post_init__(self) -> None:
        if max(len(self.source), len(self.translation)) > MAX_SENTENCE_CHARACTERS:
            cause = f"a string is longer than the limit of {MAX_SENTENCE_CHARACTERS:,} characters"
            raise InputError(cause, "Split it", line=self.line)


@dataclass(frozen=True)
class Filling:
    """A translation for a message, or none if `text` is empty, and a note for its reviewer."""

    text: str
    note: str
    is_from_memory: bool = False

    @property
    def comment(self) -> str:
        """The note on one line, with no final `\\`, after which gettext would join lines."""
        return " ".join(UNWRITABLE.sub("?", self.note).split()).rstrip("\\")


class Catalogue(ABC):
    """A translator's file, such as PO or XLIFF, whose strings can be read and filled.

    `messages` leaves out what is not to be translated, such as blank and obsolete strings.

    `languages` are those that the file names. `target_language` may be the caller's instead.
    """

    name: ClassVar[str]
    messages: list[Message]
    languages: LanguagePair

    def __init__(self, path: str, data: bytes, language: str = "") -> None:
        self.path, self._given_language = path, language
        self._read(data)

    @property
    def target_language(self) -> str:
        return self.languages.target or self._given_language

    def approved_pairs(self) -> Iterator[tuple[int, Pair]]:
        """Yield each approved translation after the number of its line."""
        for each in self.messages:
            if each.state is State.APPROVED:
                yield each.line, Pair(each.source, each.translation, each.context)

    @abstractmethod
    def _read(self, data: bytes) -> None:
        """Parse the file's bytes, and set `languages` and `messages`."""

    @abstractmethod
    def objection(self, index: int, text: str) -> str | None:
        """Return why the file would be invalid with this translation of a message, or None."""

    @abstractmethod
    def filled(self, fillings: Mapping[int, Filling]) -> bytes:
        """Return the file with these messages filled and marked for review, and no other change.

        There must be no objection to their texts.
        """


def with_edges_of(source: str, text: str) -> str:
    """Return the text between the spaces and line breaks that stand at the source's ends."""
    start, end = len(source) - len(source.lstrip()), len(source.rstrip())
    return source[:start] + text.strip() + source[end:]
