"""A hypothesis that is its source, where the source has something to translate."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.words import LETTERS, UNSPACED, folded_tokens

_MOSTLY, _NEARLY_ALL, _IN_ORDER = 0.9, 0.95, 0.75
_WORDS_OF_A_LONG_NAME = 4
_WORDS_OF_A_SENTENCE = 3  # Fewer may be a command or a title, even in lower case.
_SURE_LEAD = 2.0  # In nats.
# English user interfaces capitalize every word, and these begin no name.
_COMMANDS = set(
    "add cancel change choose close confirm copy create delete download edit enter log manage "
    "remove rename reset save search select send share show sign try update upload view".split()
)


def likely_copies(texts: Sequence[str], source: str) -> list[bool]:
    """Return for each hypothesis whether it is likely to be an untranslated copy.

    A copy has nine words in ten from the source, in any order. Copies that may be right, as of a
    name, do not count.
    """
    known = set(LETTERS.findall(without_markup(source).casefold()))
    rows = (LETTERS.findall(without_markup(text).casefold()) for text in texts)
    copies = [sum(map(known.__contains__, row)) >= _MOSTLY * len(row) > 0 for row in rows]
    is_fault = any(copies) and are_at_fault(copies, source, is_gross=False)
    return copies if is_fault else [False] * len(copies)


def is_copy(text: str, source: str) -> bool:
    """Whether a hypothesis is its source, but for case, punctuation and a word in twenty."""
    words, source_words = _words(text), _words(source)
    known = set(source_words)
    if not words or sum(map(known.__contains__, words)) < _NEARLY_ALL * len(words):
        return False
    pairs, source_pairs = list(pairwise(words)), set(pairwise(source_words))
    return sum(pair in source_pairs for pair in pairs) >= _IN_ORDER * len(pairs) > 0


def is_padded_copy(text: str, source: str) -> bool:
    """Whether a hypothesis has nine in ten of a phrase's words, and adds at most half as many."""
    words, known = _words(text), set(_words(source))
    if len(known) < _WORDS_OF_A_SENTENCE or len(known.intersection(words)) < _MOSTLY * len(known):
        return False
    kept = sum(map(known.__contains__, words))
    return 2 * (len(words) - kept) <= kept and _common_words(source) > 0


@lru_cache(maxsize=8)
def _common_words(source: str) -> int:
    """Count the source's words that are surely no part of a name. Two ideographs count as one."""
    words = _plain_words(source)
    characters = len(UNSPACED.findall(without_markup(source))) // 2
    count = characters + sum(len(word) > 1 and word == word.lower() for word in words)
    is_said = source.rstrip().endswith(("!", "?")) or (words and words[0].lower() in _COMMANDS)
    is_phrase = len(words) + characters > 1
    return max(count, bool(is_said) or len(words) > _WORDS_OF_A_LONG_NAME) if is_phrase else 0


def are_at_fault(copies: Sequence[bool], source: str, *, is_gross: bool) -> bool:
    """Whether copying this source is a fault.

    The more a source looks like a name, the more of its list must have translated it. `copies` says
    which hypotheses of the list are copies.
    """
    if (common := _common_words(source)) >= _WORDS_OF_A_SENTENCE:
        return True
    if common:
        return 2 * sum(copies) <= len(copies)
    words = [
        word for word in _plain_words(source) if word.istitle() or word.islower() or word.isupper()
    ]
    return len(words) > is_gross and 2 * sum(copies) < len(copies)


def is_surely_kept(copies: Sequence[bool], totals: Sequence[float], source: str) -> bool:
    """Whether the source is no sentence, and its decoder has a copy far ahead of all else.

    A beam holds a name only once, and beside it whatever the model can make up. `totals` are the
    hypotheses' log-probabilities.
    """
    best = {True: -math.inf, False: -math.inf}
    for is_one, total in zip(copies, totals, strict=True):
        best[is_one] = max(best[is_one], total)
    return best[True] > best[False] + _SURE_LEAD and _common_words(source) < _WORDS_OF_A_SENTENCE


def _plain_words(text: str) -> list[str]:
    """Return a text's ordinary words, without hashtags, file names and the like."""
    chunks = UNSPACED.sub(" ", without_markup(text)).split()
    bare = (chunk.strip("\"'()[]“”„«».,:;!?…।؟،") for chunk in chunks)
    return [chunk for chunk in bare if all(map(LETTERS.fullmatch, re.split("['-]", chunk)))]


@lru_cache(maxsize=8)
def _words(text: str) -> Sequence[str]:
    return folded_tokens(without_markup(text))
