"""The one error that means: the user can fix this."""

import os
from collections.abc import Collection


class InputError(ValueError):
    """Bad input, told as `file:line: cause. Remedy.`"""

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        path: str | os.PathLike[str] | None = None,
        line: int | None = None,
    ) -> None:
        self.cause, self.remedy, self.path, self.line = cause, remedy, path, line
        place = ":".join(str(part) for part in (path, line) if part is not None)
        message = " ".join(_sentence(part) for part in (cause, remedy) if part)
        super().__init__(f"{place}: {message}" if place else message)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def check_range(flag: str, value: float, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        allowed = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise InputError(f"{flag} is {value}", f"Give a number {allowed}")


def check_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"unknown {what} {name!r}", f"Choose from {', '.join(known)}")
