"""The words that go with numbers in a language, from Unicode's CLDR."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from fairseq_ext.text.stems import unaccented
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
    "천": 3,
    "만": 4,
    "억": 8,
}
DOUBTFUL_SCALES = {"k": 3, "m": 6, "b": 9, "mil": 6, "t": 12, "g": 9}
_ABBREVIATION = 2
_COMPACT = re.compile(r"([^0]*)(0+)([^0]*)")
_SHORTEST_INFLECTED, _LONGEST_ENDING = 5, 3
# How the forms begin that CLDR lacks: oblique cases, ordinals and collective numerals.
_SLAVIC_STEMS = {
    "ru": "2 двое двои двой вдво оба обе обои, 3 трое трои трой втро, 4 четвер вчетвер, "
    "5 пятер впятер, 6 шестер, 7 семер, 8 восьмер, 9 девятк, 100 сотн сотен столет стопроцент",
    "uk": "2 дво вдві удві обид обох други друга друге друго, 3 трьо троє трет втри утри, "
    "4 чотир четвер, 5 п'ят, 6 шест шост, 7 сем сьом сім, 8 восьм вісьм, 9 дев'ят, 40 сорок, "
    "100 сотн ста",
    "cs": "2 dvo druh oba obě obou, 3 tř troj, 4 čtvrt čtveř, 5 pát, 9 devít devát, "
    "10 desát desít, 20 dvacát dvacít, 30 třicát, 40 čtyřicát, 100 stovk sta",
    "sk": "2 dvo druh oba obe, 3 tro tret, 4 štyr štvr, 5 piat, 6 šiest, 7 siedm, 8 ôsm, "
    "9 deviat, 10 desiat, 100 stovk",
    "pl": "2 dwu dwo drug oba obu, 3 trzec troj trój, 4 czwart czwor czwór czter, 5 piąt pięc, "
    "6 szóst sześc, 7 siódm, 8 ósm ośm, 9 dziewiąt, 10 dziesiąt, 20 dwudziest, 100 setk",
}
_ONE_SPELLING = str.maketrans("ёʼ’", "е''")


@dataclass
class NumberWords:
    """The words for scales, months and times of day in some languages, in lower case.

    A scale is a power of ten, and a period says whether it is after noon.
    """

    scales: dict[str, int] = field(default_factory=lambda: dict(_SCALES))
    leading_scales: dict[str, int] = field(default_factory=dict)  # Swahili's "bilioni 3".
    months: dict[str, int] = field(default_factory=lambda: {"sept": 9})
    periods: dict[str, bool] = field(default_factory=dict)

    def scale_of(self, word: str) -> int:
        """Return the power of ten that a word names, even if inflected, or 0 if it names none."""
        cuts = range(1, min(_LONGEST_ENDING, len(word) - _SHORTEST_INFLECTED) + 1)
        stems = (word, *(word[:-cut] for cut in cuts))
        return next((self.scales[stem] for stem in stems if stem in self.scales), 0)


def folded(text: str) -> str:
    """Return the text in lower case, with one spelling of the letters that have two."""
    return text.casefold().translate(_ONE_SPELLING)


@cache
def number_words(languages: tuple[str, ...]) -> NumberWords:
    """Return the number words of these languages and English. Where they differ, the first wins."""
    from babel import Locale, UnknownLocaleError

    words = NumberWords()
    for language in map(_in_cldr, reversed((*languages, "en"))):
        with suppress(UnknownLocaleError, ValueError):
            _add(words, Locale(language))
    return words


@cache
def _in_cldr(language: str) -> str:
    """Return CLDR's code for a language, which may not be the identifier's: `fil` for `tl`."""
    from babel.core import get_global
    from babel.localedata import exists

    aliases = get_global("language_aliases")
    return language if exists(language) else aliases.get(language, language)


@cache
def _regional_scales(language: str) -> dict[str, int]:
    """Return the scale words of a language's regions, such as Portugal's "mil milhões".

    Abbreviations do not count, since Portugal's "mM" is also a unit.
    """
    from babel import Locale
    from babel.localedata import locale_identifiers

    regions = [name for name in locale_identifiers() if name.startswith(f"{language}_")]
    locales = map(Locale.parse, sorted(regions) if language != "en" else [])
    return {word: power for each in locales for word, power, _ in _scales_in(each, ["long"])}


def _scales_in(locale: Any, widths: Iterable[str]) -> Iterator[tuple[str, int, bool]]:
    """Yield each scale word of a locale, its power of ten, and whether it precedes the digits."""
    for width in widths:
        for patterns in locale.compact_decimal_formats[width].values():
            for size, pattern in patterns.items():
                positive = pattern.pattern.partition(";")[0].replace("'", "")
                plain = unicodedata.normalize("NFKC", positive).casefold()
                if found := _COMPACT.fullmatch(plain.replace("\u200f", "")):
                    before, zeros, after = (part.strip(". ") for part in found.groups())
                    word = after or before
                    if len(word) >= _ABBREVIATION or UNSPACED.search(word):
                        yield word, len(size) - len(zeros), not after


def _add(words: NumberWords, locale: Any) -> None:
    words.scales |= _regional_scales(locale.language)
    for word, power, leads in _scales_in(locale, locale.compact_decimal_formats):
        (words.leading_scales if leads else words.scales)[word] = power
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            names = locale.months[context][width].items()
            words.months |= {name.strip(".").casefold(): month for month, name in names}
            for period, name in locale.day_periods[context][width].items():
                if period.startswith(("morning", "afternoon", "evening")):
                    words.periods[name.casefold()] = not period.startswith("morning")


@lru_cache(maxsize=4096)
def spellings(value: Decimal, language: str) -> frozenset[str]:
    """Spell a number as cardinals and ordinals, in lower case and without spaces or hyphens."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    found: set[str] = set()
    if (engine := _engine(language)) is not None:
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL, FormatPurpose.YEAR):
            with suppress(RbnfError, ValueError, ArithmeticError, RecursionError):
                number = int(value) if value == int(value) else value
                found.update(engine.format_number(number, purpose).text_by_ruleset.values())
    if language == "tl":  # CLDR marks the stress, which is not written.
        found |= set(map(unaccented, found))
    found |= {text.replace("二", "两") for text in found}
    for number_and_stems in _SLAVIC_STEMS.get(language, "0").split(", "):
        digits, *stems = number_and_stems.split()
        found.update(stems if value == int(digits) else ())
    return frozenset(re.sub(r"[\s-]", "", folded(text)) for text in found)


def can_spell(language: str) -> bool:
    return _engine(language) is not None


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    is_known = _in_cldr(language) in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(_in_cldr(language)) if is_known else None
