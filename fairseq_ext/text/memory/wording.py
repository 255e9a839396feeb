"""The words by which the memory compares two texts.

Stored indexes and rerankers depend on these functions, so a change needs new format versions.
"""

import unicodedata
import zlib
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import regex
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from fairseq_ext.text.words import TOKEN

_VARIABLE = r"<[^<>]{1,200}>|\{[^{}]{0,60}\}|%(?:\d+\$|\(\w{1,60}\))?[-+.\d]{0,8}l{0,2}[a-z@]|\d+"
_WORD = regex.compile(rf"{_VARIABLE}|{TOKEN.pattern}|\S", regex.V1)
_VARIABLES = regex.compile(_VARIABLE)

LONGEST_NGRAM = 4
Ngram = tuple[str, ...]


def words_of(text: str) -> list[str]:
    """Return the words in lower case. A tag, a placeholder and a punctuation mark are words too."""
    return _WORD.findall(folded(text))


@lru_cache(maxsize=2**10)  # The same examples come up for many sources.
def ngrams_of(translation: str) -> Sequence[Ngram]:
    """Return a translation's n-grams of up to four words, which keep their case."""
    words = _WORD.findall(translation)
    shifted = [words[start:] for start in range(LONGEST_NGRAM)]
    orders = (zip(*shifted[:n], strict=False) for n in range(1, LONGEST_NGRAM + 1))
    return tuple(chain.from_iterable(orders))


def outline_of(text: str) -> str:
    """Return what a text shares with those that differ only in numbers or common placeholders."""
    return _VARIABLES.sub("\0", folded(text)).strip()


def closeness(first: Sequence[Hashable], second: Sequence[Hashable]) -> float:
    """Return 1 less the share of the longer text's words that have to be edited."""
    return Levenshtein.normalized_similarity(first, second)


def closeness_to_each(words: Sequence[int], others: Sequence[Sequence[int]]) -> np.ndarray:
    """Return the `closeness` of one text to each of many, in one call."""
    scorer = Levenshtein.normalized_similarity
    return process.cdist([words], others, scorer=scorer, dtype=np.float64)[0]


@lru_cache(maxsize=2**16)
def number_of(text: str) -> int:
    """Return a hash of 32 bits that is the same in every process."""
    return zlib.crc32(text.encode(errors="replace"))


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()
