"""The one error that means: the user can fix this."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

# A terminal takes these for commands. The last two ranges reverse the text that follows them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NO_MEMORY = re.compile("out of memory|can't allocate memory", re.IGNORECASE)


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
        super().__init__(escape_controls(f"{place}: {message}" if place else message))


@contextmanager
def located(path: str | os.PathLike[str], line: int | None = None) -> Iterator[None]:
    """Give an `InputError` that is raised inside this file and line, unless it has its own."""
    try:
        yield
    except InputError as error:
        if error.path is not None:
            raise
        raise InputError(error.cause, error.remedy, path=path, line=error.line or line) from None


@contextmanager
def needing_memory(what: object) -> Iterator[None]:
    """Running out of memory inside becomes an `InputError`. This module cannot import torch's."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        remedy = "Try --precision bf16, a smaller model, or a device with more free memory"
        raise InputError(f"{what} does not fit in memory", remedy) from None


def escape_controls(message: str) -> str:
    """Make control characters visible, since a message may quote a user's file."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], message)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 list`, `2,000 lists`"""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def describe_time(seconds: float) -> str:
    if seconds < 50:
        return "under a minute"
    minutes = round(seconds / 60)
    if minutes >= 150:
        return f"about {minutes / 60:.0f} hours"
    return f"about {minutes} minutes" if minutes > 1 else "about a minute"


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def check_range(flag: str, value: float, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        allowed = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise InputError(f"{flag} is {value}", f"Give a number {allowed}")


def check_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"unknown {what} {name!r}", f"Choose from {', '.join(known)}")


def check_version(found: object, newest: int, path: str | os.PathLike[str] | None = None) -> None:
    """A stored format's version must be one that this release reads."""
    if type(found) is not int or found < 1:
        shown = "missing" if found is None else f"{found!r:.40}"
        remedy = f"Write a whole number from 1 to {newest}, without quotes"
        raise InputError(f"the format's version is {shown}", remedy, path=path)
    if found > newest:
        cause = f"this has format version {found}, and this release reads up to {newest}"
        raise InputError(cause, "Upgrade fairseq-ext", path=path)
