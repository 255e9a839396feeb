"""An approved translation, for a source that differs only in its placeholders or numbers."""

import re
import unicodedata
from collections import defaultdict

from fairseq_ext.text.markup import breaks_markup, find_marks

_DIGITS = re.compile(r"(?<![A-Za-z\d])(\d+)")  # Those of "MP3" or "IPv6" make another word.


def is_same_source(first: str, second: str) -> bool:
    return _normal(first) == _normal(second)


def adapt(translation: str, old_source: str, new_source: str) -> str | None:
    """Return the translation with the new source's values, or None unless each has a sure place."""
    if old_source == new_source:
        return translation
    old, new = _parts(_normal(old_source)), _parts(_normal(new_source))
    if old[::2] != new[::2]:
        return None
    replacements: dict[str, list[str]] = defaultdict(list)
    for before, after in zip(old[1::2], new[1::2], strict=True):
        replacements[before].append(after)
    parts = _parts(translation.strip())
    places: dict[str, list[int]] = defaultdict(list)
    for place in range(1, len(parts), 2):
        places[parts[place]].append(place)
    for before, afters in replacements.items():
        if set(afters) == {before}:
            continue
        # Equal values that come to differ can be told apart only if their order is fixed.
        is_ambiguous = len(set(afters)) > 1 and not before.startswith("%")
        if is_ambiguous or len(places[before]) != len(afters):
            return None
        for place, after in zip(places[before], afters, strict=True):
            parts[place] = after
    text = new_source.replace(new_source.strip(), "".join(parts), 1)
    return None if old != new and breaks_markup(text, new_source) else text


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _parts(text: str) -> list[str]:
    """Return fixed text and values in turn. A value is a mark or a run of digits."""
    parts, start = [], 0
    for mark in find_marks(text):
        parts += [*_DIGITS.split(text[start : mark.start]), mark.text]
        start = mark.end
    return parts + _DIGITS.split(text[start:])
