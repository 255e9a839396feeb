"""Numbers that a translation has changed, lost or invented. They are compared by value."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache

from fairseq_ext.text.language import possible_languages
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.number_words import can_spell, folded, number_words, spellings
from fairseq_ext.text.numbers import Mention, find_mentions, spelled_measures
from fairseq_ext.text.worded_amounts import AND_A_HALF, group_sizes, roman_numerals, worded_amounts
from fairseq_ext.text.words import LETTERS, UNSPACED

_DIGIT = re.compile(r"\d")
_BELOW_ZERO = re.compile(
    r"minus|below|negativ|unter|moins|menos|meno|mínus|минус|零下|[负負降跌]|マイナス"
)
_MOST_WITH_CARE = 200  # A text with more numbers is a table, which spells and converts none.
_ROUNDING = 0.08  # Of a converted amount.
_LARGEST_WORDED = 10_000
_IN_MANY_WORDS = 1  # An article, or a word such as "per", spells it.
_TWO = re.compile(r"both|twice|doubl|dual|pair|beide|doppel|paar|[双俩兩]")
_OF_A_CENTURY = re.compile(r"世[纪紀]|年代")


@dataclass(frozen=True)
class _Side:
    text: str  # In lower case.
    languages: tuple[str, ...]
    mentions: list[Mention]
    values: frozenset[Decimal]
    numerals: set[Decimal]  # The Roman ones.

    @cached_property
    def worded(self) -> set[Decimal]:
        return self.numerals | worded_amounts(self.text, number_words(self.languages))

    @cached_property
    def measures(self) -> list[Mention]:
        return self.mentions + spelled_measures(self.text)[:_MOST_WITH_CARE]


def changed_numbers(text: str, source: str) -> int:
    """Count the numbers that a translation has changed, lost or invented.

    A number that is spelled out, or converted to metric units, is the same number.
    """
    if not (_DIGIT.search(text) or _DIGIT.search(source)):
        return 0
    own, wanted = _side(text), _side(source)
    if _is_a_table(own, wanted):
        return max(len(own.values - wanted.values), len(wanted.values - own.values))
    return max(map(len, differing_numbers(text, source)))


def differing_numbers(text: str, source: str) -> tuple[list[Mention], list[Mention]]:
    """Return the source's numbers that the text lacks, and the text's that are new."""
    own, wanted = _side(text), _side(source)
    if _is_a_table(own, wanted):
        return _without_a_value_of(own, wanted), _without_a_value_of(wanted, own)
    lost = [each for each in wanted.mentions if not _is_kept(each, wanted, own)]
    new = [each for each in own.mentions if not _is_kept(each, own, wanted)]
    if not new:
        lost = [each for each in lost if not (each.is_second_price and own.mentions)]
    if not lost:
        new = [each for each in new if not (each.is_aside and wanted.mentions)]
    if not (lost and new):
        lost = [each for each in lost if not _may_be_in_words(each, own)]
        new = [each for each in new if not _may_be_in_words(each, wanted)]
    return lost, new


def _is_a_table(*sides: _Side) -> bool:
    return any(len(side.mentions) > _MOST_WITH_CARE for side in sides)


def _without_a_value_of(other: _Side, side: _Side) -> list[Mention]:
    return [each for each in side.mentions if other.values.isdisjoint(each.bare)]


@lru_cache(maxsize=8)
def _side(text: str) -> _Side:
    text = without_markup(text)
    languages = possible_languages(text)
    words, lowered = number_words(languages), folded(text)
    mentions = find_mentions(text, words)
    values = {value for each in mentions for reading in each.readings for value in reading}
    for word in LETTERS.findall(lowered):
        if word in words.months:
            values.add(Decimal(words.months[word]))
    return _Side(lowered, languages, mentions, frozenset(values), roman_numerals(text))


def _is_kept(mention: Mention, own: _Side, other: _Side) -> bool:
    if mention.clock and (clocks := {each.clock for each in other.mentions}):
        hour, is_late = mention.clock
        if (hour, not is_late) in clocks and mention.clock not in clocks:
            return False
    if mention.is_negative and not _BELOW_ZERO.search(other.text):
        alike = [each for each in other.mentions if set(each.bare) & set(mention.bare)]
        if alike and not any(each.is_negative for each in alike):
            return False
    for reading in mention.readings:
        if all(not value and len(reading) > 1 or _has(other, value, own) for value in reading):
            return True
    return any(
        _is_converted(mention, each) or _is_converted(each, mention) for each in other.measures
    )


def _has(side: _Side, value: Decimal, asker: _Side) -> bool:
    if value in side.values or (count := _spelled(value, side)) and count > _spelled(value, asker):
        return True
    if _is_worded(value, side) and not _is_worded(value, asker):
        return True
    years = (each for each in side.values if _is_year(each) and 1 < value < 100)
    if any(year % 100 == value for year in years) or (
        _is_year(value) and value % 100 in side.values - {0, 1}
    ):
        return True  # 2015 and '15
    centuries = _OF_A_CENTURY.search(asker.text) and value in (19, 20, 21)
    return bool(centuries) and any(map(_is_year, side.values))  # 20世纪90年代 is the 1990s.


def _is_worded(value: Decimal, side: _Side) -> bool:
    """Whether a text gives a value in another way than by its digits or its usual name."""
    if value in side.worded:
        return True
    if value > _LARGEST_WORDED:
        return False
    if value % 1 == Decimal("0.5") and AND_A_HALF.search(side.text):
        return bool(_spelled(value // 1, side))
    if _is_year(value) and not value % 10:  # The 1980s are the eighties.
        return bool(_spelled(value % 100, side))
    counts = {value / size for size in group_sizes(side.text) if not value % size}
    # The word for a group of ten is also a form of "ten", and counts no groups.
    return any(count == 1 or _spelled(count, side) for count in counts - {10})


def _is_year(value: Decimal) -> bool:
    return 1900 <= value < 2100


def _spelled(value: Decimal, side: _Side) -> int:
    """Count how often a text spells out a value in words."""
    if value <= _IN_MANY_WORDS or len(value.normalize().as_tuple().digits) > 4 or value > 10**15:
        return 0
    words = number_words(side.languages)
    names = {name for language in side.languages for name in spellings(value, language)}
    # "A hundred" and "a million" lack their "one".
    names |= {name for name, scale in words.scales.items() if value == 10**scale and len(name) > 3}
    if value in (100, 1000):
        ones = (one for language in side.languages for one in spellings(Decimal(1), language))
        names |= {name.removeprefix(one) for one in ones for name in names} - {""}
    # A long name may be inflected or end a compound. A short one is part of many other words.
    stems = (name[:-1] if len(name) > 5 else name for name in names)
    patterns = [
        ("" if len(stem) > 5 or UNSPACED.match(stem) else r"\b")
        + r"[\s-]?".join(map(re.escape, stem))
        + (r"\b" if value == 100 and len(stem) == 3 else "")  # Many words begin with "сто".
        for stem in stems
    ]
    return len(re.findall("|".join(sorted(patterns)), side.text)) if patterns else 0


def _may_be_in_words(mention: Mention, other: _Side) -> bool:
    """Whether the other text may express a number in words that we cannot recognize.

    This is asked of a number that only one text has in digits, and whose usual name is not in the
    other.
    """
    smallest = min(max(reading) for reading in mention.readings)
    is_round = len(smallest.normalize().as_tuple().digits) <= 2
    if mention.is_in_a_name or (smallest == 2 and _TWO.search(other.text)):
        return True
    return smallest <= _IN_MANY_WORDS or (is_round and not any(map(can_spell, other.languages)))


def _is_converted(imperial: Mention, metric: Mention) -> bool:
    amounts = (own * factor for own in imperial.metric for factor in (1, 100, 1000, 0.01, 0.001))
    return any(
        abs(float(value) - amount) <= _ROUNDING * amount
        for amount in amounts
        for value in metric.bare
    )
