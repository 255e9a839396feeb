"""What the titles of a glossary's columns, and the words in its columns of statuses, mean."""

import re
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cache

from fairseq_ext.text.language import language_code


class Meaning(Enum):
    SOURCE = auto()
    TARGET = auto()
    TERM = auto()  # Of a language, which may be either.
    ALTERNATIVE = auto()
    FORBIDDEN = auto()
    STATUS = auto()
    REMARK = auto()  # Free text, which counts only where it is a status.
    UNTRANSLATABLE = auto()
    TRANSLATABLE = auto()
    CASE_SENSITIVE = auto()
    LANGUAGE = auto()  # Its cells name a language.
    IGNORED = auto()


class Status(IntEnum):
    """How far a term's translation is allowed. Of several statuses, the greatest counts."""

    PREFERRED = auto()
    ADMITTED = auto()
    UNUSED = auto()
    FORBIDDEN = auto()


_PREFERRED = "preferred|approved|recommended|standard|standardized|bevorzugt|freigegeben|préféré"
_ADMITTED = "admitted|allowed|accepted|permitted|erlaubt|zulässig|zugelassen|admis|autorisé"
_FORBIDDEN = (
    "forbidden|prohibited|banned|blocked|disallowed|deprecated|obsolete|outdated|superseded|"
    "rejected|wrong|incorrect|(?:to )?avoid|non ?term|black ?list(?:ed)?|block ?list|"
    "(?:do not|don t|dont|never|not to) use|not (?:recommended|allowed|approved)|"
    "verboten|veraltet|abgelehnt|nicht verwenden|interdit|déconseillé|à éviter|prohibido|запрещено"
)
_UNTRANSLATABLE = (
    "dnt|(?:do not|don t|dont|never) translate|(?:un|non ?|not )translatable|read only|"
    "nicht übersetzen|ne pas traduire"
)
_TEXT = "(?: (?:term|text|word|phrase|translation)s?)?"
_TITLES = {
    Meaning.SOURCE: f"(?:source|src|original){_TEXT}|terms?|begriff|quelle|terme|término|термин",
    Meaning.TARGET: (
        f"(?:target|tgt|trg|translated|{_PREFERRED})s?{_TEXT}|translations?|"
        "übersetzung|ziel|traduction|traducción|traduzione|tradução|перевод"
    ),
    Meaning.ALTERNATIVE: f"(?:alternat(?:iv)?e|synonyme?|variant|{_ADMITTED})s?{_TEXT}",
    Meaning.FORBIDDEN: f"(?:is )?(?:{_FORBIDDEN}){_TEXT}",
    Meaning.STATUS: "(?:(?:term|usage|approval|administrative) )?(?:status|state)|statut|estado",
    Meaning.REMARK: (
        r"(?:\w+ )?(?:note|comment|remark|flag)s?|usage|(?:term )?(?:type|info)|"
        "kommentar|(?:an|be)merkung(?:en)?|hinweis|notiz|commentaire|remarque|notas?"
    ),
    Meaning.UNTRANSLATABLE: f"(?:is )?(?:{_UNTRANSLATABLE})",
    Meaning.TRANSLATABLE: "(?:is )?translatable|translate",
    Meaning.CASE_SENSITIVE: "(?:is )?case ?sensitiv(?:e|ity)|match case",
    Meaning.LANGUAGE: "(?:(?:source|src|target|tgt) )?(?:lang|language|locale)(?: code)?",
    Meaning.IGNORED: (
        r"(?:concept|entry|created|creation|(?:last )?(?:modified|updated)|modification)(?: \w+)*|"
        r"(?:\w+ )?(?:[ct]?id|definition|def|description|explanation|example|context|url|date)s?|"
        "no|nr|number|key|index|pos|part ?of ?speech|word class|gender|(?:sub ?)?domain|"
        "subject(?: field)?|category|topic|tags?|labels?|product|project|client|customer|author|"
        "creator|owner|reviewer|reference|link|image|figure|location|fuzzy|exact(?: match)?|"
        "short translation|lemma|frequency|version|beschreibung|kontext|beispiel|wortart|définition"
    ),
}
_STATUSES = {
    Status.PREFERRED: f"{_PREFERRED}|ok|valid|validated|active|final|confirmed|reviewed",
    Status.ADMITTED: f"{_ADMITTED}|alternative|synonym|variant|new|draft|proposed|pending",
    Status.FORBIDDEN: _FORBIDDEN,
}
_TITLE_PATTERNS = {meaning: re.compile(text) for meaning, text in _TITLES.items()}
_STATUS_PATTERNS = {
    status: re.compile(f"(?:{text})(?: term)?(?: admn sts)?")  # TBX has `preferredTerm-admn-sts`.
    for status, text in _STATUSES.items()
}
_SAYS_UNTRANSLATABLE = re.compile(
    r"\W*(?:{})\W*".format(_UNTRANSLATABLE.replace(" ?", " ").replace(" ", r"[\W_]?")),
    re.IGNORECASE,
)
_YES = frozenset("yes y true 1 x ✓ ✔ ja wahr oui vrai sí да".split())
_NO = frozenset("no n false 0 - nein falsch non faux нет".split())
_INNER_CAPITAL = re.compile("(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")
_CODE = re.compile(r"([a-z]{2,3})(?: [a-z]{4})?(?: [a-z]{2}| \d{3})?")
_LONGEST_TITLE = 80
_SIDES = ("source", "target")
_NAMED_IN = "en de fr es it pt nl pl cs sv ru uk tr zh ja ko".split()


@dataclass(frozen=True)
class Title:
    """What a column's title means. `side` is the language that it names, `source` or `target`."""

    meaning: Meaning
    side: str | None = None


def read_title(cell: str) -> Title | None:
    """Read a title such as `Do not use`, `en-US` or `Status [de]`. None if it is not known."""
    if len(cell) > _LONGEST_TITLE:
        return None
    words = re.sub(r"(?<!\d)\d$", "", _plain(cell)).split()  # Translation 2
    if meaning := _meaning(words):
        side = words[0] if words[0] in _SIDES and meaning.name.lower() not in _SIDES else None
        return Title(meaning, side)
    for cut in range(1, len(words)):
        for named, rest in ((words[cut:], words[:cut]), (words[:cut], words[cut:])):
            side = " ".join(named)
            if (meaning := _meaning(rest)) and (side in _SIDES or (side := _language(side))):
                is_either = meaning is Meaning.SOURCE and rest[0] not in ("source", "src")
                return Title(Meaning.TERM if is_either else meaning, side)
    language = _language(" ".join(words))
    return Title(Meaning.TERM, language) if language else None


def read_status(cell: str) -> Status | None:
    plain = _plain(cell)
    return next((s for s, pattern in _STATUS_PATTERNS.items() if pattern.fullmatch(plain)), None)


def read_flag(cell: str) -> bool | None:
    """Read a cell as yes or no. Return None if it is empty or says neither."""
    cell = cell.casefold()
    return True if cell in _YES else False if cell in _NO else None


def says_untranslatable(cell: str) -> bool:
    return bool(_SAYS_UNTRANSLATABLE.fullmatch(cell))


def is_language_code(cell: str) -> bool:
    return bool(_code(_plain(cell)))


def _plain(cell: str) -> str:
    """Return a cell's words in lower case, with a space between them."""
    return " ".join(_WORD.findall(_INNER_CAPITAL.sub(" ", cell).casefold()))


def _meaning(words: list[str]) -> Meaning | None:
    text = " ".join(words)
    return next((m for m, pattern in _TITLE_PATTERNS.items() if pattern.fullmatch(text)), None)


def _language(plain: str) -> str:
    """Return the code of the language that a title names, with any words for its variety.

    The result is empty if the title names no language.
    """
    if code := _code(plain):
        return code
    languages, varieties = _names()
    words = plain.split()
    for cut in range(len(words), 0, -1):
        name, rest = " ".join(words[:cut]), " ".join(words[cut:])
        if name in languages and (not rest or rest in varieties or _code(rest)):
            return f"{languages[name]} {rest}".strip()
    first, _, rest = plain.partition(" ")
    return f"{languages[rest]} {first}" if first in varieties and rest in languages else ""


def _code(plain: str) -> str:
    """Return a title as a language code with any script and region, or "" if it is none.

    Only a language with a code of two letters counts, as most words of three are a code.
    """
    found = _CODE.fullmatch(plain)
    code = found and language_code(found[1])
    return code + plain[found.end(1) :] if found and code else ""


@cache
def _names() -> tuple[dict[str, str], set[str]]:
    """Each language's code by its names, and the names of regions and scripts."""
    from babel import Locale

    languages: dict[str, str] = {}
    varieties = {"uk", "usa", "simplified", "traditional", "prc"}
    for locale in map(Locale, _NAMED_IN):
        for code, name in locale.languages.items():
            if len(code.partition("_")[0]) == 2:
                languages.setdefault(_plain(name), _plain(code))
        varieties.update(map(_plain, [*locale.territories, *locale.territories.values()]))
        varieties.update(map(_plain, locale.scripts.values()))
    return languages, varieties
