"""The languages that a file or a model translates between."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LanguagePair:
    """Each is a code as its file wrote it, such as `de` or `pt_BR`, and empty if unknown."""

    source: str = ""
    target: str = ""
