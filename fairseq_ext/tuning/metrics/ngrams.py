"""The n-grams that the texts of a list share, for chrF and for MBR."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_CHARACTER_ORDERS, _WORD_ORDERS = 6, 4  # As in chrF and in BLEU.


@dataclass
class Ngrams:
    """Each occurrence of an n-gram in a list's texts, sorted by order, n-gram and text.

    All orders are handled at once, because on a short list the calls to NumPy take the time.
    """

    text: np.ndarray  # Which text it is in.
    gram: np.ndarray  # Which n-gram it is, as the place of that n-gram's first occurrence.
    repeat: np.ndarray  # How often that text has had it before.
    counts: np.ndarray  # [texts, orders]

    @classmethod
    def of_characters(cls, texts: Sequence[str]) -> "Ngrams":
        """Find chrF's n-grams, which skip spaces."""
        rows = ["".join(text.split()) for text in texts]
        symbols = np.frombuffer("".join(rows).encode("utf-32-le", "surrogatepass"), dtype="<u4")
        return cls._of(symbols, np.array(list(map(len, rows))), _CHARACTER_ORDERS)

    @classmethod
    def of_words(cls, tokenized: Sequence[str]) -> "Ngrams":
        """Find BLEU's n-grams."""
        rows = [text.split() for text in tokenized]
        ids: dict[str, int] = {}
        symbols = np.array([ids.setdefault(word, len(ids)) for row in rows for word in row], int)
        return cls._of(symbols, np.array(list(map(len, rows))), _WORD_ORDERS)

    @classmethod
    def _of(cls, symbols: np.ndarray, lengths: np.ndarray, orders: int) -> "Ngrams":
        """Find the n-grams of `symbols`, which holds all the texts end to end."""
        ahead = np.arange(orders)[:, None]
        narrow = symbols.astype(np.min_scalar_type(symbols.max(initial=0)))  # It sorts faster.
        windows = narrow.take(ahead + np.arange(len(symbols)), mode="wrap")  # [orders, symbols]
        # Equal n-grams of every order are neighbours once the longest ones are sorted.
        position = np.lexsort(windows[::-1])
        windows = windows.take(position, axis=1)
        is_new = np.ones(windows.shape, dtype=bool)
        is_new[:, 1:] = np.logical_or.accumulate(windows[:, 1:] != windows[:, :-1])
        owner = np.arange(len(lengths)).repeat(lengths)[position]
        fits = ahead < lengths.cumsum()[owner] - position
        keys = np.sort((is_new.cumsum().reshape(is_new.shape) << 32 | owner)[fits])
        repeat = np.arange(len(keys)) - _run_starts(keys)
        counts = np.maximum(lengths[:, None] - ahead.T, 0)
        return cls(keys & 0xFFFFFFFF, _run_starts(keys >> 32), repeat, counts)

    def pair_matches(self) -> np.ndarray:
        """[texts, texts, orders] of clipped matches.

        Count the second "the" of a text as another thing than the first. Then a text is a set,
        the smaller of two counts is the size of an intersection, and all pairs are one product.
        """
        texts, orders = self.counts.shape
        keys = self.gram + self.repeat
        is_shared = np.bincount(keys, minlength=len(keys)) > 1
        shared_before = np.append(0, is_shared.cumsum())
        kept = np.flatnonzero(is_shared[keys])
        rows, columns = self.text[kept], shared_before[keys[kept]]
        bounds = np.append(0, self.counts.sum(0).cumsum())
        spans = pairwise(kept.searchsorted(bounds).tolist())
        matches = np.empty((texts, texts, orders), dtype=np.float32)
        for order, (first, last) in enumerate(pairwise(shared_before[bounds].tolist())):
            own = slice(*next(spans))
            holds = np.zeros((texts, last - first), dtype=np.float32)
            holds[rows[own], columns[own] - first] = 1
            matches[..., order] = holds @ holds.T
        matches[range(texts), range(texts)] = self.counts
        return matches

    def matches_with(self, reference: int) -> np.ndarray:
        """[texts, orders] of matches, clipped at the n-gram's count in one of the texts."""
        keys = self.gram + self.repeat
        is_held = np.zeros(len(keys), dtype=bool)
        is_held[keys[self.text == reference]] = True
        return self._sums(is_held[keys])

    def aggregate_matches(self, shares: np.ndarray) -> np.ndarray:
        """[texts, orders] of matches, clipped at the n-gram's mean count in the list."""
        mean_counts = np.bincount(self.gram, shares[self.text])
        return self._sums(np.clip(mean_counts[self.gram] - self.repeat, 0, 1))

    def _sums(self, credits: np.ndarray) -> np.ndarray:
        """[occurrences] -> [texts, orders]"""
        texts, orders = self.counts.shape
        cells = self.text * orders + np.arange(orders).repeat(self.counts.sum(0))
        return np.bincount(cells, credits, minlength=texts * orders).reshape(texts, orders)


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    """Return for each value the place where its run of equal values starts."""
    starts = np.arange(len(ordered))
    starts[1:] *= ordered[1:] != ordered[:-1]
    return np.maximum.accumulate(starts)
