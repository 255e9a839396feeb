"""Flags that name some of a model's layers."""

from fairseq_ext.errors import InputError


def parse_layers(flag: str, text: str | None) -> list[int] | None:
    """`0,5,11` as sorted, distinct numbers."""
    if text is None:
        return None
    try:
        return sorted({int(number) for number in text.replace(",", " ").split()})
    except ValueError:
        raise InputError(
            f"{flag} is {text!r}", "Give layers' numbers from 0 with commas between, as in 0,5,11"
        ) from None
