"""Whether a word is an inflected form of another, by Snowball's stemmers.

A stemmer alone does not serve a glossary. It joins words that are only related, such as "contain"
and "container", so the two may differ only by a short ending. It also cuts some words too deep, and
needs a language that it knows, so an ending of the commonest shapes counts without it.
"""

import re
import unicodedata
from functools import cache, lru_cache
from os.path import commonprefix

from Stemmer import Stemmer

_SHORTEST_STEM, _LONGEST_ENDING = 3, 3
_VOWEL = "[aeiouyаеиіоуыэюяєьαεηιουω]"
# The endings follow the letters that two words share, and have no accents.
_ENDING = re.compile(rf"{_VOWEL}{{0,2}}[mnsвмхνσ]?|[aeo][rtvw]|t|{_VOWEL}?(?:ch|[ghmгм][iouиоу])")
_BASE_ENDING = re.compile(rf"(?:[aiаиоы]?{_VOWEL})?σ?")
_INFINITIVE = re.compile(r"[aei]?re?|e?n|[аеия]?ть")
_ENGLISH_ENDING = re.compile(r"ie[sd]|\w?(?:e?d|ing)")
_PLURALS = (("s", ""), ("es", ""), ("es", "is"))  # A stemmer misses "menus" and "analyses".
_FLEETING_VOWEL = re.compile(rf"(?<!{_VOWEL})[eео](?=(?!{_VOWEL})\wь?$)")  # список, списка
_GERMAN_VERB = re.compile(r"(?:(\w*?)ge)?(\w{4,}?)e?t(?:e[mnrs]?)?")  # gespeichert, speichert
_HANGUL, _CYRILLIC = re.compile("[가-힣]"), re.compile("[а-џ]")


@lru_cache(maxsize=50_000)
def is_form_of(word: str, base: str, language: str | None) -> bool:
    """Whether `word` is `base` or an inflected form of it.

    Both words are in lower case. `language` is an ISO 639 code, or None if it is not known.
    """
    if word == base:
        return True
    if _HANGUL.match(word):  # Particles join their noun.
        return word.startswith(base) and len(base) >= 2 and len(word) - len(base) <= 2
    bases = {base} if language == "en" else {base, _FLEETING_VOWEL.sub("", base)}
    return any(_inflects(w, b, language) for w in _spellings(word, language) for b in bases)


def starts_of_forms(word: str, language: str | None) -> set[str]:
    """Return the first letters of every word that this one may be a form of."""
    return {start(each) for each in _spellings(word, language)}


def start(word: str) -> str:
    """Return a word's first letters, which it shares with its inflected forms."""
    return unaccented(word)[: 2 if _HANGUL.match(word) else _SHORTEST_STEM]


def _spellings(word: str, language: str | None) -> set[str]:
    """Return a word, and its spelling without any inner change that no stemmer undoes."""
    if language == "en" and word[2:] == "ing":  # "using" has too short a stem, and "used" has not.
        return {word, f"{word[:2]}ed"}
    if language == "de" and (verb := _GERMAN_VERB.fullmatch(word)):
        return {word, f"{verb[1] or ''}{verb[2]}"}
    return {word, _FLEETING_VOWEL.sub("", word)} if _CYRILLIC.match(word) else {word}


def _inflects(word: str, base: str, language: str | None) -> bool:
    letters, base_letters = unaccented(word), unaccented(base)
    shared = len(commonprefix([letters, base_letters]))
    ending, base_ending = letters[shared:], base_letters[shared:]
    if shared < _SHORTEST_STEM:
        return False
    if (ending, base_ending) in _PLURALS:
        return True
    if language == "en":
        is_inflection = base_ending in ("", "e", "y") and bool(_ENGLISH_ENDING.fullmatch(ending))
        return is_inflection and _share_a_stem(word, base, language)
    is_base = bool(_BASE_ENDING.fullmatch(base_ending))
    # Such a consonant joins a whole word and replaces nothing, so "Daten" is no form of "Datei".
    if is_base and _ENDING.fullmatch(ending) and not (base_ending and ending in ("n", "s", "t")):
        return True
    is_close = shared > _SHORTEST_STEM and len(ending) <= _LONGEST_ENDING
    is_base = is_base or bool(_INFINITIVE.fullmatch(base_ending))
    return is_close and is_base and _share_a_stem(word, base, language)


def _share_a_stem(word: str, base: str, language: str | None) -> bool:
    stemmer = _stemmer(language) if language else None
    return stemmer is not None and stemmer.stemWord(word) == stemmer.stemWord(base)


@cache
def _stemmer(language: str) -> Stemmer | None:
    try:
        return Stemmer(language)
    except KeyError:
        return None


@lru_cache(maxsize=50_000)
def unaccented(word: str) -> str:
    if word.isascii():
        return word
    return "".join(c if _HANGUL.match(c) else unicodedata.normalize("NFD", c)[0] for c in word)
