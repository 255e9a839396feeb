"""How a text was processed: tokenized, lowercased, escaped, decomposed or split into subwords."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence

from fairseq_ext.text.subwords import subword_scheme

# French puts a space before the other marks.
_STOP = re.compile(r"[\w.)\"] ?[.,](?: |$)")
_STOP_APART = re.compile(r"(?<!\.) [.,](?: |$)(?!\.)| @-@ ")
_ESCAPE = re.compile("&(?:apos|quot);")
_MARKS = re.compile(r"@@|@(?=-@)|(?<=@-)@|▁|￭|\s")


def _has(pattern: re.Pattern[str]) -> Callable[[str], bool]:
    return lambda text: bool(pattern.search(text))


# A way to write text; which texts can show it; which do; and the remedy.
_STYLES: list[tuple[str, Callable[[str], bool], Callable[[str], bool], str]] = [
    ("tokenized", _has(_STOP), _has(_STOP_APART), "Detokenize them, as with sacremoses"),
    ("lowercased", lambda t: t.lower() != t.upper(), str.islower, "Restore their case"),
    (
        "escaped (&quot;)",
        lambda t: "'" in t or '"' in t or bool(_ESCAPE.search(t)),
        _has(_ESCAPE),
        "Undo that; --unescape does it for the lists",
    ),
    (
        "in decomposed Unicode (NFD)",
        lambda t: unicodedata.normalize("NFD", t) != unicodedata.normalize("NFC", t),
        lambda t: unicodedata.is_normalized("NFD", t) and not unicodedata.is_normalized("NFC", t),
        "Normalize them to NFC",
    ),
    ("split into subwords", bool, lambda t: bool(subword_scheme(t)), "Join them"),
]
_FEWEST_SIGNS, _MOST, _FEW = 3, 0.7, 0.2


def style_difference(texts: dict[str, Sequence[str]]) -> str | None:
    """Describe how one of two named sets of texts was processed and the other not, if so."""
    for style, can_show, shows, remedy in _STYLES:
        shares = {}
        for name, sample in texts.items():
            signs = [shows(text) for text in sample if can_show(text)]
            if len(signs) >= _FEWEST_SIGNS:
                shares[name] = sum(signs) / len(signs)
        if len(shares) == 2 and max(shares.values()) >= _MOST and min(shares.values()) <= _FEW:
            plain, processed = sorted(shares, key=shares.__getitem__)
            return f"the {processed} are {style} and the {plain} are not. {remedy}"
    return None


def bare(text: str) -> str:
    """Return what is left of a text however it was tokenized, cased or escaped."""
    return _MARKS.sub(
        "", unicodedata.normalize("NFKC", html.unescape(text).replace("￭", ""))
    ).casefold()
