"""Words of the form OPTION=VALUE, as the fields of a dataclass."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import Field, field, fields
from typing import Any, get_type_hints

from fairseq_ext.errors import InputError, check_known


def option(help: str, default: object = None) -> Any:
    """A field that is a text, a `bool` or a number. Users write each `_` of its name as `-`."""
    return field(default=default, metadata={"help": help})


def option_help(kind: Any) -> dict[str, str]:
    if any(isinstance(value, Field) for value in vars(kind).values()):
        raise TypeError(f"{kind} has options, so it needs @dataclass(frozen=True)")
    return {f.name.replace("_", "-"): f.metadata["help"] for f in fields(kind) if f.metadata}


def describe_options(kind: Any) -> str:
    return "; ".join(f"{name}= {text}" for name, text in option_help(kind).items())


def split_options(words: Sequence[str], remedy: str) -> dict[str, str]:
    """The options that follow the first word."""
    if stray := [word for word in words[1:] if "=" not in word]:
        cause = f"expected OPTION=VALUE after {words[0]}, found {stray[0]!r}"
        raise InputError(cause, f"Put quotes around a value with spaces, and {remedy}")
    return dict(word.split("=", 1) for word in words[1:])


def typed_options(kind: Any, given: Mapping[str, object], owner: str) -> dict[str, Any]:
    """The arguments for the dataclass `kind`. `owner` says in an error whose options they are."""
    known, values = option_help(kind), {}
    for name, text in given.items():
        if name not in known:
            remedy = f"It takes {', '.join(dict.fromkeys(['name', *known]))}"
            remedy += "; each further feature needs its own --feature"
            raise InputError(f"{owner} has no option {name!r}", remedy)
        key = name.replace("-", "_")
        values[key] = _parse(name, str(text), get_type_hints(kind)[key])
    return values


def _parse(name: str, text: str, kind: object) -> object:
    if kind is bool:
        check_known(f"value of {name}", text, ("yes", "no"))
        return text == "yes"
    if kind in (int, int | None):
        if not text.isdecimal():
            raise InputError(f"{name} is {text!r}", "Give a whole number from 0")
        return int(text)
    if kind in (float, float | None):
        if not math.isfinite(number := parse_float(text)):
            raise InputError(f"{name} is {text!r}", "Give a number")
        return number
    return text


def parse_float(text: str) -> float:
    """NaN for what is no number."""
    try:
        return float(text)
    except ValueError:
        return math.nan
