"""Amounts that a text gives with neither digits nor their usual names, such as "half a million"."""

import re
from decimal import Decimal

from fairseq_ext.text.number_words import NumberWords

# Cyrillic keyboards type a Roman numeral with letters that look the same.
_ROMAN = re.compile(r"\b(?=[IVXХІ])([XХ]{0,3})([IІ][XХV]|V?[IІ]{0,3})\b")
_ROMAN_ONES = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_AS_LATIN = str.maketrans("ХІ", "XI")
_FRACTIONS = {
    "1.5": r"(?:one|a|an) (?:\w+ )?and a half|anderthalb|eineinhalb|"
    r"полу?тор[аы]?|півтор[аи]|półtor\w+",
    "0.5": r"half an?|halben?|demi|полу?|пів|pół|půl",
    "0.25": r"quarter of a|viertel|четверт[ьи]|чверть|čtvrt|ćwierć",
}
_FRACTION_PATTERNS = {
    Decimal(value): re.compile(rf"\b(?:{pattern})[ -]?(\w*)")
    for value, pattern in _FRACTIONS.items()
}
_IDIOMS = {
    0: r"midnight|mitternacht|полноч|полуноч",
    6: r"half a year|halbe[ns]? jahr|полу?год|півроку|půl roku|pół roku",
    12: r"\bnoon|midday|midnight|mittag|mitternacht|полдень|полудн|полноч|полуноч",
    14: r"fortnight|two weeks|zwei wochen|две недели|двух недель",
    24: r"midnight|mitternacht|(?:a|the) clock|um die uhr|сут(?:ки|ок|оч)|\bдоб[аиу]\b|цілодоб",
    30: r"half an hour|half-hour|halbe\w? stunde|полу?час|півгодини|půl ?hodin|pół godziny",
    50: r"\bhalf\b|hälfte|половин|вдвое|polovin|połow",
}
_IDIOM_PATTERNS = {Decimal(value): re.compile(pattern) for value, pattern in _IDIOMS.items()}
_GROUPS = {
    10: re.compile(r"decade|jahrzehnt|десят(?:илет|иліт|ок|к)|desetilet|dekad"),
    12: re.compile(r"dozen|dutzend|дюжин"),
    100: re.compile(r"centur(?:y|ies)|jahrhundert|столети|століт|stolet"),
}
AND_A_HALF = re.compile(r"and.a.half|einhalb|с половиной|з половиною|a půl|i pół|et demi|y medi")


def roman_numerals(text: str) -> set[Decimal]:
    """Return the values of a text's Roman numerals below 40, as for centuries, kings and wars."""
    return {
        Decimal(10 * len(tens) + _ROMAN_ONES.index(ones.translate(_AS_LATIN)))
        for tens, ones in _ROMAN.findall(text)
        if tens or ones
    }


def worded_amounts(text: str, words: NumberWords) -> set[Decimal]:
    """Return the amounts that a text in lower case gives as idioms or fractions."""
    found = {value for value, pattern in _IDIOM_PATTERNS.items() if pattern.search(text)}
    for value, pattern in _FRACTION_PATTERNS.items():
        for word in pattern.findall(text):
            # A half without a scale may be the start of any word.
            if (scale := words.scale_of(word)) or value > 1:
                found.add(value.scaleb(scale))
    return found


def group_sizes(text: str) -> list[int]:
    """The sizes of the groups in which a text in lower case counts, such as 12 for dozens."""
    return [size for size, pattern in _GROUPS.items() if pattern.search(text)]
