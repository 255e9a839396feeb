"""Replacements for what a model cannot get right: spaces, ellipses and its new capitals."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

_SPACES = "\u00a0\u202f\u2009"  # No-break, narrow no-break and thin.
_AFTER_A_SPACE, _BEFORE_A_SPACE = "?!:;»›%€", "«‹"
_DOTS, _ELLIPSIS = "...", "…"
_FEWEST_OCCURRENCES, _CLEAR_MAJORITY = 5, 2 / 3
_TELLING_LETTERS = 4  # After a word's first. With three, "älter" would spoil "Ölteppich".
_MOST_CAPITALS = 8  # More are a new script, which training has to teach.


def learn_typography(references: Iterable[str], is_lost: Callable[[str], bool]) -> dict[str, str]:
    """Return replacements that turn plain text into what the references clearly prefer.

    `is_lost` says whether the model cannot write a character. It needs no help with the others.
    """
    text, table = "\n".join(references), {}
    lost_spaces = [space for space in _SPACES if is_lost(space)]

    def learn(plain: str, forms: list[str]) -> str | None:
        """Return the most frequent of the forms, if together they clearly outnumber `plain`."""
        found = sum(map(text.count, forms))
        needed = max(_FEWEST_OCCURRENCES, _CLEAR_MAJORITY * (found + text.count(plain)))
        return max(forms, key=text.count) if found >= needed else None

    for pattern in [*(f"_{m}" for m in _AFTER_A_SPACE), *(f"{m}_" for m in _BEFORE_A_SPACE)]:
        plain = pattern.replace("_", " ")
        if form := learn(plain, [pattern.replace("_", space) for space in lost_spaces]):
            table[plain] = form

    written = _DOTS if is_lost(_ELLIPSIS) else _ELLIPSIS
    if written == _DOTS and learn(_DOTS, [_ELLIPSIS]):
        table[_DOTS] = _ELLIPSIS
    text = text.replace(_ELLIPSIS, _DOTS)  # The space before it counts for both of its forms.
    if form := learn(f" {_DOTS}", [space + _DOTS for space in lost_spaces]):
        table[f" {written}"] = form[0] + table.get(written, written)
    return table


def learn_initials(texts: Iterable[str], new_letters: Iterable[str]) -> dict[str, str]:
    """Return replacements such as `Äffne` to `Öffne`, for a model that confuses its new capitals.

    A start of a word counts if the texts have it with only one of them, in either case.
    """
    capitals = sorted(filter(str.isupper, new_letters))
    if not 1 < len(capitals) <= _MOST_CAPITALS:
        return {}
    start = re.compile(rf"\b([{''.join(capitals)}])([^\W\d_]{{{_TELLING_LETTERS}}})", re.IGNORECASE)
    initials = defaultdict(set)
    for text in texts:
        for first, rest in start.findall(text):
            initials[rest.lower()].add(first.upper())
    return {
        wrong + rest: right + rest
        for rest, (right, *others) in initials.items()
        for wrong in capitals
        if not others and wrong != right
    }


def apply_typography(text: str, table: Mapping[str, str]) -> str:
    """Make the table's replacements in one pass. More than three dots in a row are no ellipsis."""
    if not table:
        return text
    longest_first = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(rf" ?\.{{4,}}|{longest_first}", lambda found: table.get(found[0], found[0]), text)
