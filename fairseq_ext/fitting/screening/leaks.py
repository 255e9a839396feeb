"""Training sentences that the validation or the test split has too."""

from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median_low
from unicodedata import normalize

import regex

from fairseq_ext.fitting.screening.stretches import Pair

_IGNORED = regex.compile(r"[\s\p{Cf}]+")
_QUOTES = str.maketrans("‘’‚“”„«»", '\'\'\'"""""')
_LONGEST_PHRASE = 45  # In bytes without spaces, which is about ten English words.


def sentence_key(text: str) -> str:
    """Return the text without what a copy may change: Unicode form, case, spaces and quotes."""
    return _IGNORED.sub("", normalize("NFKC", text).casefold()).translate(_QUOTES)


def find_leaks(train: Sequence[Pair], judged: Collection[str]) -> list[int]:
    """Return the training lines whose source's key is in `judged`, but for stock phrases.

    A stock phrase, such as "Thank you.", is short and recurs within the training text. New text
    will have it too, so a model should know it.
    """
    keys = [sentence_key(pair.source) for pair in train]
    counts = Counter(keys)
    # In a file that holds everything twice, twice is not recurring.
    usual = median_low(Counter(pair[:2] for pair in train).values()) if train else 1

    def is_stock_phrase(key: str) -> bool:
        return counts[key] > usual and len(key.encode(errors="replace")) <= _LONGEST_PHRASE

    leaked = {key for key in judged if key and not is_stock_phrase(key)}
    return [line for line, key in enumerate(keys) if key in leaked]
