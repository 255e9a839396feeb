"""The words that go with numbers in a language, from Unicode's CLDR."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from fairseq_ext.text.words import UNSPACED

# CLDR lacks these. Those that are also units, such as m, may or may not multiply.
_SCALES = {"bn": 9, "mln": 6, "mn": 6, "trn": 12, "lakh": 5, "lakhs": 5, "crore": 7, "hundred": 2}
_SCALES |= {"千": 3, "万": 4, "萬": 4, "十万": 5, "百万": 6, "百萬": 6, "千万": 7, "千萬": 7}
_SCALES |= {
    "亿": 8,
    "億": 8,
    "十亿": 9,
    "百亿": 10,
    "千亿": 11,
    "万亿": 12,
    "兆": 12,
    "만": 4,
    "억": 8,
}
DOUBTFUL_SCALES = {"k": 3, "m": 6, "b": 9, "mil": 6, "t": 12, "g": 9}
_ABBREVIATION = 2


@dataclass
class NumberWords:
    """In lower case. A scale is a power of ten, and a period says whether it is after noon."""

    scales: dict[str, int] = field(default_factory=lambda: dict(_SCALES))
    months: dict[str, int] = field(default_factory=dict)
    periods: dict[str, bool] = field(default_factory=dict)


@cache
def number_words(languages: tuple[str, ...]) -> NumberWords:
    """Where the languages disagree, the first counts."""
    from babel import Locale, UnknownLocaleError

    words = NumberWords()
    for language in reversed((*languages, "en")):
        with suppress(UnknownLocaleError, ValueError):
            _add(words, Locale(language))
    return words


def _add(words: NumberWords, locale: Any) -> None:
    for by_plural in locale.compact_decimal_formats.values():
        for patterns in by_plural.values():
            for size, pattern in patterns.items():
                found = re.fullmatch(r"(0+)\s*([^0;]+)", pattern.pattern)
                word = found[2].replace("'", "").strip(". ").casefold() if found else ""
                if found and (len(word) >= _ABBREVIATION or UNSPACED.search(word)):
                    words.scales[word] = len(size) - len(found[1])
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            names = locale.months[context][width].items()
            words.months |= {name.strip(".").casefold(): month for month, name in names}
            for period, name in locale.day_periods[context][width].items():
                if period.startswith(("morning", "afternoon", "evening")):
                    words.periods[name.casefold()] = not period.startswith("morning")


@lru_cache(maxsize=4096)
def spellings(value: Decimal, language: str) -> frozenset[str]:
    """Its cardinals and ordinals in lower case, without spaces and hyphens."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    found: set[str] = set()
    if (engine := _engine(language)) is not None:
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL, FormatPurpose.YEAR):
            with suppress(RbnfError, ValueError, ArithmeticError, RecursionError):
                number = int(value) if value == int(value) else value
                found.update(engine.format_number(number, purpose).text_by_ruleset.values())
    found |= {text.replace("二", "两") for text in found}
    return frozenset(re.sub(r"[\s-]", "", text.casefold()) for text in found)


def can_spell(language: str) -> bool:
    return _engine(language) is not None


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    is_known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if is_known else None
