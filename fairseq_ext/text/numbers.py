"""The numbers that a text writes in digits, each with the values that it may stand for."""

import re
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal

from fairseq_ext.text.number_words import DOUBTFUL_SCALES, NumberWords
from fairseq_ext.text.words import UNSPACED

_NUMBER = re.compile(
    r"(?<!\d)\d{1,3}(?:[ \u00a0\u202f\u2009'’]\d{3}(?!\d)){1,5}(?:[.,]\d{1,9})?"
    r"|\d{1,20}(?:[.,:٫٬]\d{1,9}){0,6}"
)
_SEPARATOR = re.compile(r"(\D)")
_MINUS = re.compile(r"(?:^|[^\w\s.,%°)-]|[^\d\s]\s|[\u3400-\u9fff])[-−]$")
_ENDS_A_NAME = re.compile(r"[a-z]{3}-$")
_NEXT_WORD = re.compile(r"[\s-]*[多余餘]?([^\W\d]+)(?: ([^\W\d]+))?")
_MERIDIEM = re.compile(r"\s?(?:([ap])\.?\s?m\b)")
_AN_HOUR = re.compile(r"\s*(?:uhr|h\b|heure|o['’]clock|[点點时時시]|час|hod|godz|uur)")
# What one of each is in metric units.
_UNITS = {
    r"sq(?:uare|\.)?[ -]?f": 0.0929,
    r"sq(?:uare|\.)?[ -]?mi": 2.59,
    r"mi(?:le)?s?\b|mph|meilen?|英里": 1.609,
    r"f(?:ee|oo)?t\b|fuss|英尺": 0.3048,
    r"in(?:ch|\b)|zoll|英寸": 2.54,
    r"y(?:ar)?ds?\b": 0.9144,
    r"pounds?|lbs?\b|pfund|磅": 0.4536,
    r"ounces?|oz\b": 28.35,
    r"gal": 3.785,
    r"acres?|英亩": 0.4047,
    r"stone": 6.35,
    r"knots?": 1.852,
    r"斤": 0.5,
}
_UNIT = re.compile(r"[\s-]*(?:" + "|".join(f"({unit})" for unit in _UNITS) + ")")
_DEGREES = re.compile(r"\s*(?:°\s?f?|f\b|degrees)")

Reading = tuple[Decimal, ...]


@dataclass
class Mention:
    """A reading has several values if it is a date or a time. `metric` is only approximate."""

    readings: list[Reading]
    is_negative: bool = False
    metric: float | None = None
    clock: tuple[int, bool] | None = None  # An hour up to 12, and whether it is after noon.
    is_aside: bool = False  # In brackets, where translators add an amount in another unit.
    is_in_a_name: bool = False  # As in COVID-19.
    bare: list[Decimal] = field(default_factory=list)  # Without its scale word.


def find_mentions(text: str, words: NumberWords) -> list[Mention]:
    text = unicodedata.normalize("NFKC", text).casefold()
    mentions: list[Mention] = []
    last_end, last_scale = 0, 0
    for found in _NUMBER.finditer(text):
        before, after = (
            text[max(0, found.start() - 24) : found.start()],
            text[found.end() : found.end() + 30],
        )
        values, parts = _values(found[0])
        scale, doubtful, length = _scale(after, words)
        mention = Mention([(value.scaleb(scale),) for value in values] + parts, bare=values)
        mention.readings += [(value.scaleb(doubtful),) for value in values if doubtful]
        mention.is_negative = bool(_MINUS.search(before))
        mention.is_aside = before.count("(") > before.count(")")
        mention.is_in_a_name = bool(_ENDS_A_NAME.search(before))
        _read_unit(mention, values, after)
        _read_clock(mention, found[0], before, after, words)
        between = text[last_end : found.start()] if mentions else "."
        if scale and re.fullmatch(r"\s?(?:[-–~至到]|\w{1,3})\s?", between) and not last_scale:
            mentions[-1].readings += [
                (value.scaleb(scale),) for value in mentions[-1].bare
            ]  # 3 to 5 million
        if last_scale > scale and not between.strip() and values and mentions[-1].bare:
            total = (mentions[-1].readings[0][0] + values[0].scaleb(scale),)  # 3亿5000万
            mentions[-1].readings.insert(0, total)
            mention.readings.insert(0, total)
        mentions.append(mention)
        last_end, last_scale = found.end() + length, scale
    return mentions


def _values(number: str) -> tuple[list[Decimal], list[Reading]]:
    """What it may be as one number, and as several. `1,250` is either of two."""
    pieces = _SEPARATOR.split(number.replace("٫", ".").replace("٬", ","))
    groups, marks = pieces[::2], pieces[1::2]
    whole = tuple(map(Decimal, groups))
    if not marks:
        return [whole[0]], []

    def are_thousands(groups: list[str], marks: list[str]) -> bool:
        """India groups by two, but for the last three digits."""
        sizes = [len(group) for group in groups[1:]]
        fits = not sizes or (sizes[-1] == 3 and set(sizes) <= {2, 3} and int(groups[0]) > 0)
        return fits and len(set(marks)) <= 1 and ":" not in marks

    values = [Decimal("".join(groups))] if are_thousands(groups, marks) else []
    if marks[-1] in ".," and marks[-1] not in marks[:-1] and are_thousands(groups[:-1], marks[:-1]):
        values.append(Decimal(f"{''.join(groups[:-1])}.{groups[-1]}"))
    is_time = marks == ["."] and len(groups[1]) == 2 and whole[0] <= 31 and whole[1] < 60
    return values, [whole] if is_time or not values or marks[0].isspace() else []


def _scale(after: str, words: NumberWords) -> tuple[int, int, int]:
    """The power of ten of the next word, the one that it may have, and the word's length."""
    if not (found := _NEXT_WORD.match(after)):
        return 0, 0, 0
    word = found[1]
    starts = [word[:2], word[:1]] if UNSPACED.match(word) or "가" <= word[0] <= "힣" else []
    inflected = [word[:-cut] for cut in (1, 2) if len(word) - cut >= 6]
    for key in (f"{word} {found[2]}", word, *starts, *inflected):
        if key in words.scales:
            if after[found.start(1) + len(key) :][:1] in tuple("米克瓦"):  # 千米 is a kilometre.
                return 0, words.scales[key], 0
            return words.scales[key], 0, found.start(1) + len(key)
    return 0, DOUBTFUL_SCALES.get(word, 0), 0


def _read_unit(mention: Mention, values: list[Decimal], after: str) -> None:
    if values and (unit := _UNIT.match(after)):
        mention.metric = float(values[0]) * list(_UNITS.values())[(unit.lastindex or 1) - 1]
    elif values and _DEGREES.match(after):
        mention.metric = abs(float(-values[0] if mention.is_negative else values[0]) - 32) / 1.8
    elif values and after[:1] in ("成", "折", "割"):  # Tenths, and a price in tenths.
        mention.readings += [(10 * values[0],), (abs(100 - 10 * values[0]),)]


def _read_clock(mention: Mention, number: str, before: str, after: str, words: NumberWords) -> None:
    hour, *rest = (Decimal(part) for part in re.split(r"\D", number))
    if not 1 <= hour <= 12 or len(rest) > 1:
        return
    if meridiem := _MERIDIEM.match(after):
        periods = {meridiem[1] == "p"}
    elif _AN_HOUR.match(after) or rest:
        near = f"{before[-12:]} {after[:24]}"
        found = [name for name in words.periods if name in near]
        periods = {words.periods[max(found, key=len)]} if found else set()
    else:
        return
    if periods != {False}:
        mention.readings.append((hour % 12 + 12, *rest))
    if hour == 12:
        mention.readings.append((Decimal(24), *rest))
    elif periods:
        mention.clock = (int(hour), periods.pop())
    mention.readings.append((hour, *rest))
