"""Words in another script than the rest of a translation."""

from collections import Counter
from collections.abc import Sequence

import regex

from fairseq_ext.text.markup import without_markup

_NAMES = (
    "Latin Cyrillic Greek Arabic Hebrew Devanagari Bengali Tamil Telugu Thai Georgian Armenian "
    "Ethiopic Hangul Han"
).split()
_RUN = regex.compile(
    "|".join(rf"(?P<{name}>[\p{{{name}}}][\p{{{name}}}\p{{M}}]*)" for name in _NAMES)
    + r"|(?P<Kana>[\p{Hiragana}\p{Katakana}]+)"
)
_NOT_LATIN = regex.compile(r"(?V1)[\p{L}--\p{Latin}--\p{Common}]")
_QUOTED = regex.compile(
    r'\([^()]{1,60}\)|（[^（）]{1,60}）|"[^"]{1,60}"|[“„«「][^“”»」]{1,60}[“”»」]'
)
_SHORTEST_LATIN_WORD = 4


def with_foreign_script(texts: Sequence[str], source: str) -> list[bool]:
    """Return for each hypothesis whether it has a stray word in another script.

    Such a word is a fault if the source lacks it, or if it is a piece of the source left over.
    Names, abbreviations and the source's own words are often written in Latin letters.
    """
    if not any(_NOT_LATIN.search(text) for text in texts if not text.isascii()):
        return [False] * len(texts)
    lowered, plain = source.casefold(), list(map(without_markup, texts))
    runs = [
        [(s, w) for s, w in _runs(text) if s != "Latin" or w.casefold() not in lowered]
        for text in plain
    ]
    sources = _main_scripts(_runs(source))
    mains = Counter(script for own in runs for script in _main_scripts(own))
    usual = {script for script, count in mains.items() if 2 * count > len(texts)}

    def is_foreign(script: str, word: str, unquoted: str) -> bool:
        if script == "Latin":
            return word.islower() and len(word) >= _SHORTEST_LATIN_WORD and word in unquoted
        if script == "Greek" and len(word) == 1:
            return False
        return word.casefold() not in lowered or (script in sources and word in unquoted)

    found = []
    for text, own in zip(plain, runs, strict=True):
        main, unquoted = usual or _main_scripts(own), _QUOTED.sub(" ", text)
        found.append(any(s not in main and is_foreign(s, word, unquoted) for s, word in own))
    return found


def _runs(text: str) -> list[tuple[str, str]]:
    return [(run.lastgroup, run[0]) for run in _RUN.finditer(text)]


def _main_scripts(runs: list[tuple[str, str]]) -> set[str]:
    sizes: Counter[str] = Counter()
    for script, word in runs:
        is_dense = script in ("Han", "Kana", "Hangul")
        sizes["Han" if script == "Kana" else script] += len(word) * (3 if is_dense else 1)
    main = {script for script, _ in sizes.most_common(1)}
    return main | {"Kana"} if "Han" in main else main
