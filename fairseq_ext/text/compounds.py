"""Whether a word is a compound that holds another, as "Dateiname" holds "Datei".

There is no dictionary to ask, so the shorter a part is, the more its seams must look like seams.
"""

import re
from functools import lru_cache

from fairseq_ext.text.stems import is_form_of, unaccented

_COMPOUNDING = frozenset("af da de et fi fo fy hu is lb nb nl nn no sv".split())
_LONGEST_COMPOUND = 80
_SHORTEST_PART, _SAFE_PART = 3, 5
_LATIN = re.compile("[a-zà-ž]+")
_VOWELS = tuple("aeiouyäöüåæø")
_RARE_LETTER = re.compile("[qxy]")  # "Typ" is in no word by accident, as "Tor" is.
_PREFIXES = frozenset(
    "auf aus con dar ein ent för for her hin inter kon mit nach pre pro trans ver vor zer".split()
)
_PLAIN_SEAM = re.compile(r".{3,}(?:[^aeiou]s|e[lnr])")  # Vertrags-art, Speicher-ort
# These endings derive another word, and are no part of a compound.
_SUFFIXES = re.compile(
    r"(?:e?[nrs]|at|is)?(?:ung|[hk]eit|heid|schaft|lich|lijk|ba+r|isch|ig|ing|iert?|ion|ität|in"
    r"|end|haft|los|sam|nis|tum|ist|ism|iv|ell|al|or|er|e?t|e)"
    r"(?:ung|bar|keit|in|us)?(?:[ns]?e[mnrs]?|[ns])?"
)
_LOANS_ENDING = re.compile(r"(?:isch|isier\w{1,3}|ität|ation)(?:e[mnrs]?)?$")  # auto-matisch


@lru_cache(maxsize=50_000)
def is_compound_of(word: str, part: str, language: str | None) -> bool:
    """Whether a word is a compound that holds `part`. Both are in lower case.

    A language that is not known may be one that compounds.
    """
    if language is not None and language not in _COMPOUNDING:
        return False
    if not (_SHORTEST_PART <= len(part) < len(word) <= _LONGEST_COMPOUND and _LATIN.match(part)):
        return False
    stem = part.removesuffix("e") if len(part) > _SAFE_PART else part  # Adresse, Adressbuch
    for place in range(len(word) - len(stem) + 1):
        before, rest = word[:place], word[place:]
        if before and not _may_precede(before, part):
            continue
        if before and _is_last_part(rest, part, language):
            return True
        if rest.startswith(stem) and _may_follow(rest[len(stem) :], part):
            return True
    return False


def _is_last_part(rest: str, part: str, language: str | None) -> bool:
    is_whole = len(part) >= _SAFE_PART or unaccented(rest).startswith(unaccented(part))
    return is_whole and is_form_of(rest, part, language)


def _may_precede(before: str, part: str) -> bool:
    if len(before) < _SHORTEST_PART or before in _PREFIXES:
        return False
    if _is_distinct(part) or _PLAIN_SEAM.fullmatch(before):
        return True
    return min(len(before), len(part)) > _SHORTEST_PART and not part.startswith(_VOWELS)


def _may_follow(after: str, part: str) -> bool:
    if len(after) < _SHORTEST_PART or _SUFFIXES.fullmatch(after):
        return False
    if len(part) >= _SAFE_PART:
        return True
    is_a_word = not (after.startswith(_VOWELS) or _LOANS_ENDING.search(after))
    return is_a_word and len(part) > _SHORTEST_PART


def _is_distinct(part: str) -> bool:
    return len(part) >= _SAFE_PART or bool(_RARE_LETTER.search(part))
