"""Composed and decomposed Unicode, which look alike and which no metric takes to be equal."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from unicodedata import is_normalized


@dataclass
class Forms:
    """Counts the texts of one file that are in only one of the two forms."""

    composed: int = 0
    decomposed: int = 0

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Forms":
        forms = cls()
        for text in texts:
            forms.add(text)
        return forms

    def add(self, text: str) -> None:
        if not text.isascii():
            is_composed, is_decomposed = is_normalized("NFC", text), is_normalized("NFD", text)
            self.composed += is_composed and not is_decomposed
            self.decomposed += is_decomposed and not is_composed

    @property
    def usual(self) -> Literal["NFC", "NFD"] | None:
        if self.decomposed > self.composed:
            return "NFD"
        return "NFC" if self.composed else None
