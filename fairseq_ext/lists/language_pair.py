"""The languages that a file or a model translates between."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LanguagePair:
    """A source and a target language, by their codes.

    Each code is as its file wrote it, such as `de` or `pt_BR`, and is empty if unknown.
    """

    source: str = ""
    target: str = ""
