"""The forms that a word may have in a glossary, given the form that it has in a text."""

import unicodedata
from functools import lru_cache

import regex

from fairseq_ext.text.words import TOKEN

_SHORTEST_STEM = 3
_ENGLISH = {"s": "", "es": " is", "ies": "y", "ied": "y", "ed": " e", "ing": " e"}
# For a language or a script: the endings of words in a text, and those of their base forms.
_ENDINGS = {
    "de": ("e en er es em n s ern nen se sen t te ten et st nd nde nden", "e en er es n um us"),
    "nl": ("e en s n t te de den", "e en"),
    "romance": (
        "a e i o s x as es os ux ões ez ent ons é ée és ado ido ato ito",
        "a e o l ão ar er ir are ere ire",
    ),
    "Latin": (
        "a e i o u y s n t á é í ý ů ě ą ę en er et em es ar as os om ou ow ów ie ia ii ul ch "
        "ce ci ech ách ích ami emi ach ého ému ých ými ego ych ymi "
        "owi na arna erna ene ler lar ssa lla",
        "a e o y í ý ie ia",
    ),
    "Cyrillic": (
        "а е и о у ы ь ю я й і ї ам ах ев ей ем ие ий ия ию ии ов ой ом ую ые ый ых ым ая ое "
        "ям ях ью их им ів ами ями "
        "ого ому ыми ими его ему ией иям иях иями ет ит ют ят ете ите ать ить",
        "а е о ь я й ий ия ие ый ой ая ое ые и ы ать ить",
    ),
}
# How a stem ends in a text, and in its base form.
_CHANGES = {"romance": (("on", "ón"), ("c", "z"), ("n", "m")), "Latin": (("c", "k"),)}
_KINDS = dict.fromkeys(("fr", "es", "it", "pt", "ca", "gl"), "romance")
_CYRILLIC, _HANGUL = regex.compile(r"\p{Cyrillic}"), regex.compile(r"\p{Hangul}")
_UMLAUTS = str.maketrans("äöü", "aou")
_WORD = regex.compile(rf"(?:{TOKEN.pattern})(?:(?<=[a-z])[+#]+)?", regex.V1)


def term_words(text: str) -> list[str]:
    """In lower case and without punctuation, but for that of names such as C++."""
    text = text.casefold()
    if text.isascii() and text.replace(" ", "").isalnum():  # This loads a large glossary sooner.
        return text.split()
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("ё", "е"))


@lru_cache(maxsize=50_000)
def base_forms(word: str, language: str | None) -> frozenset[str]:
    """With the word itself. Most are no words, and so are in no glossary."""
    if _HANGUL.match(word):  # Particles join their noun.
        return frozenset({word, *(word[:-cut] for cut in (1, 2) if len(word) - cut >= 2)})
    forms = {word}
    if language == "en":
        for ending, bases in _ENGLISH.items():
            if word.endswith(ending) and len(stem := word.removesuffix(ending)) >= 2:
                forms.update(stem + base for base in bases.split(" "))
                if ending in ("ed", "ing") and stem[-1] == stem[-2]:
                    forms.add(stem[:-1])
        return frozenset(form for form in forms if form == word or len(form) >= _SHORTEST_STEM)
    kind = _KINDS.get(language or "", language or "")
    if _CYRILLIC.match(word) or kind not in _ENDINGS:
        kind = "Cyrillic" if _CYRILLIC.match(word) else "Latin"
    endings, base_endings = (each.split() for each in _ENDINGS[kind])
    stems = {word.removesuffix(ending) for ending in endings if word.endswith(ending)}
    if kind == "de":
        stems |= {stem.translate(_UMLAUTS) for stem in (word, *stems)}
        stems |= {stem.replace("ge", "", 1) for stem in stems if word.rstrip("enrsm").endswith("t")}
    elif kind == "Cyrillic":  # A vowel comes and goes, as in список and списка, or папка and папок.
        stems |= {stem[:-1] + vowel + stem[-1:] for stem in stems for vowel in "ое"}
        stems |= {word, word[:-2] + word[-1]} if word.endswith(("ок", "ек")) else {word}
    for old, new in _CHANGES.get(kind, ()):
        stems |= {stem.removesuffix(old) + new for stem in stems if stem.endswith(old)}
    if kind == "nl":
        stems |= {stem[:-1] for stem in stems if stem[-2:-1] == stem[-1:]}
    elif kind == "Latin":  # As in účet and účtu.
        stems |= {
            f"{stem[:-1]}e{stem[-1:]}" for stem in stems if not set(stem[-2:]) & set("aeiouy")
        }
    stems = {stem for stem in stems if len(stem) >= _SHORTEST_STEM}
    return frozenset(forms | {stem + ending for stem in stems for ending in ("", *base_endings)})
