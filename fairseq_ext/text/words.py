"""Words, also in the scripts that put no spaces between them."""

import re
from collections.abc import Sequence
from functools import lru_cache

import regex

ALPHABETS_WITHOUT_SPACES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
CHINESE_AND_JAPANESE = "\u3001-\u30ff\u3400-\u9fff"
_UNSPACED = ALPHABETS_WITHOUT_SPACES + CHINESE_AND_JAPANESE
UNSPACED = re.compile(f"[{_UNSPACED}]")
_COUNTED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# `re` takes no combining mark for a letter, and so cuts Indic words at each vowel sign.
WORD = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]+")
TOKEN = regex.compile(
    rf"[[{_UNSPACED}]&&\w]\p{{M}}*|[\w--[{_UNSPACED}]]+", regex.V1
)  # No punctuation.
LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}\u200c\u200d]*")


@lru_cache(maxsize=64)
def folded_tokens(text: str) -> Sequence[str]:
    """Return the words without case or punctuation. Several tests for faults ask for the same."""
    return TOKEN.findall(text.casefold())


def split_words(text: str) -> list[str]:
    """Split at spaces. In a script without them, each character stands for a word.

    Stored weights for the column `length` depend on this count.
    """
    return _COUNTED_WORD.findall(text) if UNSPACED.search(text) else text.split()
