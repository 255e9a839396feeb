"""Which characters a model's tokenizer keeps, found by trying them."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

UNKNOWN = "\ufffd"  # It stands in a hypothesis where the model wrote its unknown token.

Tokenize = Callable[[str], Sequence[int]]


@dataclass
class _Side:
    tokenize: Tokenize
    unknown_id: int | None
    known: set[str] = field(default_factory=lambda: {" "})
    unknown: set[str] = field(default_factory=set)

    def knows(self, text: str) -> bool:
        if self.known.issuperset(text) or not self._spells:
            return True
        for character in set(text) - self.known - self.unknown:
            (self.known if self._keeps(character) else self.unknown).add(character)
        return self.known.issuperset(text)

    @cached_property
    def _spells(self) -> bool:
        """Whether the tokenizer can spell a word that is not in its vocabulary.

        A vocabulary of whole words says nothing about single characters.
        """
        return any(
            self.unknown_id not in self.tokenize(word) for word in ("eaaet", "оааео", "的一的")
        )

    def _keeps(self, character: str) -> bool:
        if character.isspace():
            return True
        ids, normal = self.tokenize(character), unicodedata.normalize("NFKC", character)
        if self.unknown_id in ids or (normal != character and ids == self.tokenize(normal)):
            return False
        return self.tokenize(f"a{character}a") not in (self.tokenize("aa"), self.tokenize("a a"))


class Alphabet:
    """The characters that a model reads and writes.

    `rare` are those that it has hardly seen in a source. `typography` has the replacements that
    bring back what its tokenizer normalizes away in the target language.
    """

    def __init__(
        self,
        of_sources: Tokenize,
        of_targets: Tokenize,
        unknown_id: int | None,
        rare: str = "",
        typography: Mapping[str, str] | None = None,
    ) -> None:
        self._sources = _Side(of_sources, unknown_id, unknown=set(rare))
        self._targets = _Side(of_targets, unknown_id)
        self.typography = typography or {}

    def reads(self, text: str) -> bool:
        return self._sources.knows(text)

    def copies(self, text: str) -> bool:
        """Whether the text can pass through the model as it is."""
        if text[:1] + text[-1:] in ("<>", "[]") and self.count_tokens(text) == 1:
            return False  # It spells a control token, as HTML's `</s>` does.
        return self.reads(text) and self._targets.knows(text)

    def count_tokens(self, text: str, *, is_target: bool = False) -> int:
        return len((self._targets if is_target else self._sources).tokenize(text))
