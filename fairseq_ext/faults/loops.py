"""A hypothesis that says the same thing over and over, where its source does not."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from fairseq_ext.text.words import UNSPACED, folded_tokens, split_words

_REPEATED = re.compile(r"(.{1,60}?)\1+", re.DOTALL)
_WITHIN_A_WORD = re.compile(r"([^\W\d]{1,12}?)\1{9,}")
_THOUSANDS = re.compile(r"(?<=\d)(?:\W000){1,5}")
_LONGEST_WORD = 40
_USUAL_EXCESS = 0.25
_FEWEST_CHARACTERS = 10  # In Chinese, 哈哈哈哈 is one laugh.


def is_loop(text: str, source: str) -> bool:
    """Whether a hypothesis loops, where its source does not.

    A loop is a word or two four times in a row, or a longer phrase three times.
    """
    words = _words(text)
    long_words = (word for word in words if len(word) > _LONGEST_WORD)
    if any(map(_WITHIN_A_WORD.search, long_words)) and not _WITHIN_A_WORD.search(source):
        return True
    if len(words) - len(set(words)) < 3:
        return False
    shortest = _FEWEST_CHARACTERS if UNSPACED.search(text) else 0
    return any(
        times >= (4 if size < 3 else 3)
        and size * times >= shortest
        and times > 2 * _most_times(source)
        for size, times in _runs(words)
    )


def repetition(text: str, source: str) -> float:
    """Return a hypothesis's share of repeated word pairs beyond its source's share.

    The result is 0 where sound text may repeat as much.
    """
    words = _words(text)
    if len(words) - len(set(words)) < 2:
        return 0.0
    excess = _repeated_share(text) - _repeated_share(source)
    shortest = _FEWEST_CHARACTERS if UNSPACED.search(text) else 3
    stutters = any(
        size * times >= shortest and times > _most_times(source) for size, times in _runs(words)
    )
    return max(excess, 0.0) if stutters or excess > _USUAL_EXCESS else 0.0


def _words(text: str) -> Sequence[str]:
    return folded_tokens(_THOUSANDS.sub("", text.casefold()) if "000" in text else text)


@lru_cache(maxsize=8)
def _repeated_share(text: str) -> float:
    pairs = list(pairwise(split_words(text.casefold())))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0


def _runs(words: Sequence[str]) -> list[tuple[int, int]]:
    """Return the length in words and the count of each phrase that repeats back to back."""
    symbols: dict[str, str] = {}
    text = "".join(symbols.setdefault(word, chr(len(symbols))) for word in words)
    return [(len(run[1]), len(run[0]) // len(run[1])) for run in _REPEATED.finditer(text)]


@lru_cache(maxsize=8)
def _most_times(source: str) -> int:
    return max((times for _, times in _runs(folded_tokens(source))), default=1)
