"""The numbers that a text writes in digits, each with the values that it may stand for."""

import re
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

import regex

from fairseq_ext.text.number_words import DOUBTFUL_SCALES, NumberWords, spellings
from fairseq_ext.text.words import UNSPACED

_NUMBER = re.compile(
    r"(?<!\d)\d{1,3}(?:[ \u00a0\u202f\u2009'’]\d{3}(?!\d)){1,5}(?:[.,]\d{1,9})?"
    r"|\d{1,20}(?:[.,:٫٬]\d{1,9}){0,6}"
)
_SEPARATOR = re.compile(r"(\D)")
_MINUS = re.compile(r"(?:^|[^\w\s.,%°)-]|[^\d\s]\s|[\u3400-\u9fff])[-−]$")
_ENDS_A_NAME = re.compile(r"[a-z]{3}-$")
# `re` would cut an Indic word at its first vowel sign.
_NEXT_WORDS = regex.compile(r"[\s-]*[多余餘]?(?P<word>[^\W\d]+)(?: (?P<word>[^\W\d]+)){0,2}")
_MERIDIEM = re.compile(r"\s?(?:([ap])\.?\s?m\b)")
_AN_HOUR = re.compile(r"\s*(?:uhr|h\b|heure|o['’]clock|[点點时時시]|час|hod|godz|uur)")
# What one of each is in metric units.
_UNITS = {
    r"sq(?:uare|\.)?[ -]?f": 0.0929,
    r"sq(?:uare|\.)?[ -]?mi": 2.59,
    r"mi(?:le)?s?\b|mph|meilen?|мил(?:[ьиюяі]|ях|ями?|ей)\b|英里": 1.609,
    r"f(?:ee|oo)?t\b|fuss|фут(?!б)|英尺": 0.3048,
    r"in(?:ch|\b)|zoll|дюйм|英寸": 2.54,
    r"y(?:ar)?ds?\b|ярд": 0.9144,
    r"pounds?|lbs?\b|pfund|фунт|磅": 0.4536,
    r"ounces?|oz\b": 28.35,
    r"gal": 3.785,
    r"acres?|акр|英亩": 0.4047,
    r"stone": 6.35,
    r"knots?": 1.852,
    r"斤": 0.5,
}
_UNIT = re.compile(r"[\s-]*(?:" + "|".join(f"({unit})" for unit in _UNITS) + ")")
_DEGREES = re.compile(r"\s*(?:°\s?f?|f\b|degrees)")
_FEET_AND_INCHES = re.compile(r"\s?(?:f(?:ee|oo)?t|['’])[ ,-]*(\d\d?)(?!\d)")
_PER_HOUR = re.compile(r"\s?(?:mph|miles (?:per|an) hour|km/h|kph)")
_MONTHS = re.compile(r"[\s-]?(?:month|monat|mois|mes[ei]|месяц|місяц|měsíc|miesi)")
_HOURS = re.compile(r"[\s-]?(?:hour|stunde|heure|hora|час|годин|hodin|godzin)")
_OPENS_A_PRICE = re.compile(r"\([a-z ]{0,14}[$£€¥]\s?$")
_BETWEEN_ENDS = re.compile(r"\s?(?:[-–—~至到]|\w{1,3})\s?")  # Of a range.
_ENGLISH_AMOUNT = re.compile(r"\b([a-z]{3,9})(?=[ -])")

Reading = tuple[Decimal, ...]


@dataclass
class Mention:
    """A number as a text writes it, with the values that it may be read as.

    A reading has several values if it is a date or a time. The values in `metric` are rough.
    """

    readings: list[Reading]
    is_negative: bool = False
    metric: list[float] = field(default_factory=list)
    clock: tuple[int, bool] | None = None  # An hour up to 12, and whether it is after noon.
    is_aside: bool = False  # In brackets, where translators add an amount in another unit.
    is_second_price: bool = False  # As in £5 ($6.50).
    is_in_a_name: bool = False  # As in COVID-19.
    bare: list[Decimal] = field(default_factory=list)  # Without its scale word.
    written: str = ""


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
        scale = scale or words.leading_scales.get(before.rstrip().rpartition(" ")[2], 0)
        mention = Mention([(value.scaleb(scale),) for value in values] + parts, bare=values)
        mention.readings += [(value.scaleb(doubtful),) for value in values if doubtful]
        mention.is_negative = bool(_MINUS.search(before))
        mention.written = f"-{found[0]}" if mention.is_negative else found[0]
        mention.is_aside = before.count("(") > before.count(")")
        mention.is_in_a_name = bool(_ENDS_A_NAME.search(before))
        mention.is_second_price = bool(mentions and _OPENS_A_PRICE.search(before))
        _read_unit(mention, values, after)
        _read_duration(mention, found[0], after)
        _read_clock(mention, found[0], before, after, words)
        between = text[last_end : found.start()] if mentions else "."
        ends_a_range = _BETWEEN_ENDS.fullmatch(between)
        if ends_a_range and not mentions[-1].metric:  # 2 to 4 inches
            mentions[-1].metric = _in_metric(mentions[-1].bare, after, mentions[-1].is_negative)
        if scale and ends_a_range and not last_scale:
            mentions[-1].readings += [
                (value.scaleb(scale),) for value in mentions[-1].bare
            ]  # 3 to 5 million
        if mentions and _FEET_AND_INCHES.fullmatch(between + found[0]):
            mention.metric += mentions[-1].metric
        if last_scale > scale and not between.strip() and values and mentions[-1].bare:
            total = (mentions[-1].readings[0][0] + values[0].scaleb(scale),)  # 3亿5000万
            mentions[-1].readings.insert(0, total)
            mention.readings.insert(0, total)
        mentions.append(mention)
        last_end, last_scale = found.end() + length, scale
    return mentions


def _values(number: str) -> tuple[list[Decimal], list[Reading]]:
    """Return what a string of digits may mean as one number, and as several numbers.

    `1,250` may be either 1250 or 1.25.
    """
    pieces = _SEPARATOR.split(number.replace("٫", ".").replace("٬", ","))
    groups, marks = pieces[::2], pieces[1::2]
    whole = tuple(map(Decimal, groups))
    if not marks:
        return [whole[0]], []

    def are_thousands(groups: list[str], marks: list[str]) -> bool:
        """Whether groups of digits can be the thousands of one number.

        India groups by two, but for the last three digits.
        """
        sizes = [len(group) for group in groups[1:]]
        fits = not sizes or (sizes[-1] == 3 and set(sizes) <= {2, 3} and int(groups[0]) > 0)
        return fits and len(set(marks)) <= 1 and ":" not in marks

    values = [Decimal("".join(groups))] if are_thousands(groups, marks) else []
    if marks[-1] in ".," and marks[-1] not in marks[:-1] and are_thousands(groups[:-1], marks[:-1]):
        values.append(Decimal(f"{''.join(groups[:-1])}.{groups[-1]}"))
    is_time = marks == ["."] and len(groups[1]) == 2 and whole[0] <= 31 and whole[1] < 60
    return values, [whole] if is_time or not values or marks[0].isspace() else []


def _scale(after: str, words: NumberWords) -> tuple[int, int, int]:
    """Read the scale word, such as "million", that follows a number.

    Return its sure power of ten, the power that it only may have, and the word's length.
    """
    if not (found := _NEXT_WORDS.match(after)):
        return 0, 0, 0
    following, first = found.captures("word"), found.starts("word")[0]
    word = following[0]
    phrases = [" ".join(following[:count]) for count in range(len(following), 0, -1)]
    starts = [word[:2], word[:1]] if UNSPACED.match(word) or "가" <= word[0] <= "힣" else []
    for key in (*phrases, *starts):
        if key in words.scales:
            if after[first + len(key) :][:1] in tuple("米克瓦"):  # 千米 is a kilometre.
                return 0, words.scales[key], 0
            return words.scales[key], 0, first + len(key)
    if scale := words.scale_of(word):
        return scale, 0, first + len(word)
    return 0, DOUBTFUL_SCALES.get(word, 0), 0


def spelled_measures(text: str) -> list[Mention]:
    """Find measures in words, such as "six feet", in an English text that is in lower case."""
    return [
        Mention([], metric=metric)
        for word in _ENGLISH_AMOUNT.finditer(text)
        if (value := _english_numbers().get(word[1]))
        and (metric := _in_metric([value], text[word.end() : word.end() + 30], False))
    ]


@cache
def _english_numbers() -> dict[str, Decimal]:
    values = map(Decimal, [*range(1, 20), *range(20, 100, 10)])
    return {name: value for value in values for name in spellings(value, "en")}


def _in_metric(values: list[Decimal], after: str, is_negative: bool) -> list[float]:
    if not values:
        return []
    value = float(values[0])
    if _DEGREES.match(after):
        return [abs((-value if is_negative else value) - 32) / 1.8]
    unit = _UNIT.match(after)
    found = [value * list(_UNITS.values())[(unit.lastindex or 1) - 1]] if unit else []
    if inches := _FEET_AND_INCHES.match(after):
        found.append((12 * value + int(inches[1])) * 0.0254)
    if _PER_HOUR.match(after):  # Eastern Europe gives the wind in metres per second.
        found.append((found[0] if found else value) / 3.6)
    return found


def _read_duration(mention: Mention, number: str, after: str) -> None:
    """Add a number's other readings as a duration, an age or a time.

    18 months are 1.5 years, 48 hours are 2 days, and one's 20s end at 30.
    """
    if not number.isdecimal():
        return
    value = Decimal(number)
    for unit, size in ((_MONTHS, 12), (_HOURS, 24)):
        if value > size and not 2 * value % size and unit.match(after):
            mention.readings.append((value / size,))
    if len(number) == 2 and not value % 10 and re.match(r"s\b", after):
        mention.readings.append((value, value + 10))
    if len(number) == 4 and number[0] == "0":  # 0530 is a time.
        mention.readings.append(divmod(value, 100))


def _read_unit(mention: Mention, values: list[Decimal], after: str) -> None:
    mention.metric = _in_metric(values, after, mention.is_negative)
    if values and after[:1] in ("成", "折", "割"):  # Tenths, and a price in tenths.
        mention.readings += [(10 * values[0],), (abs(100 - 10 * values[0]),)]


def _read_clock(mention: Mention, number: str, before: str, after: str, words: NumberWords) -> None:
    hour, *rest = (Decimal(part) for part in re.split(r"\D", number))
    if not 1 <= hour <= 12 or len(rest) > 1:
        return
    if meridiem := _MERIDIEM.match(after):
        periods = {meridiem[1] == "p"}
    elif _AN_HOUR.match(after) or rest:
        near = f"{before[-12:]} {after[:24]}"
        found = [name for name in words.periods if _has_word(near, name)]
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


def _has_word(text: str, word: str) -> bool:
    """Whether the text has the word, perhaps with an ending but with no prefix.

    "сегодня" is today, and "дня" is p.m.
    """
    return word in text and bool(UNSPACED.match(word) or re.search(rf"\b{re.escape(word)}", text))
