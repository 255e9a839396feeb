"""An inverted index that finds the texts which are closest to a new one.

A text is listed under each of its words and pairs of words. A search counts in the shortest of
those lists, and measures the closeness of only the texts that it met most often.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fairseq_ext.text.memory.wording import (
    closeness_to_each,
    folded,
    number_of,
    outline_of,
    words_of,
)

_MOST_POSTINGS, _MOST_MEASURED = 120_000, 200
_MOST_ALIKE = 64
_MIXER = np.uint32(0x9E3779B1)


@dataclass(frozen=True)
class TextIndex:
    """An inverted index from words to texts. It knows texts by number, and words by hash."""

    words: np.ndarray  # Those of all texts, end to end, each text after a 0 and a last 0 after all.
    word_starts: np.ndarray  # [texts + 1], the place of the 0 before each.
    terms: np.ndarray  # Sorted hashes: of words, pairs of words, whole texts and their outlines.
    term_starts: np.ndarray  # [terms + 1]
    postings: np.ndarray  # For each term in turn, the texts that have it, in their order.

    @classmethod
    def of(cls, texts: Iterable[str]) -> "TextIndex":
        hashes, starts, wholes = array("I", [0]), array("q", [0]), array("I")
        for text in texts:
            hashes.extend(map(number_of, words_of(text)))
            starts.append(len(hashes))
            hashes.append(0)
            wholes.extend(_whole_terms(text))
        words, word_starts = np.array(hashes), np.array(starts)
        numbers = np.arange(len(starts) - 1, dtype=np.uint32)
        owners = numbers.repeat(np.diff(word_starts))
        # A term in the high half and its text in the low, so that one sort orders both.
        keys = np.concatenate([_terms(words), wholes], dtype=np.uint64)
        keys <<= np.uint64(32)
        keys |= np.concatenate([owners, owners, numbers.repeat(2)])
        keys.sort()
        keys = keys[_first_places(keys)]
        terms = (keys >> np.uint64(32)).astype(np.uint32)
        firsts = _first_places(terms)
        term_starts = np.append(firsts, len(terms))
        return cls(words, word_starts, terms[firsts], term_starts, keys.astype(np.uint32))

    def alike(self, text: str) -> list[int]:
        """Return the texts that may equal this one, or do so but for placeholders and numbers."""
        lists = self._lists(np.array(_whole_terms(text), np.uint32))
        return list(dict.fromkeys(n for own in lists for n in own[-_MOST_ALIKE:].tolist()))

    def near(self, words: list[int]) -> np.ndarray:
        """Return the numbers of the texts that share the most with these words."""
        terms = np.unique(_terms(np.array([0, *words, 0], np.uint32)))
        lists = sorted(self._lists(terms[terms != 0]), key=len)
        if not (words and lists):
            return self.postings[:0]
        taken = np.searchsorted(np.cumsum(list(map(len, lists))), _MOST_POSTINGS, "right")
        met = np.sort(np.concatenate(lists[:taken] or [lists[0][-_MOST_POSTINGS:]]))
        firsts = _first_places(met)
        numbers, counts = met[firsts].astype(int), np.diff(firsts, append=len(met))
        starts, ends = self.word_starts[numbers] + 1, self.word_starts[numbers + 1]
        # Of two that share as much, the one whose length is more like the text's is closer.
        promise = counts / (len(words) + np.abs(ends - starts - len(words)))
        best = np.argpartition(-promise, min(_MOST_MEASURED, len(promise) - 1))[:_MOST_MEASURED]
        return numbers[best]

    def closeness(self, words: list[int], numbers: np.ndarray) -> np.ndarray:
        """Return how close each of the numbered texts is to these words."""
        starts, ends = self.word_starts[numbers] + 1, self.word_starts[numbers + 1]
        stored = self.words.data  # A view is sliced several times faster than an array.
        texts = [stored[a:b].tolist() for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        return closeness_to_each(words, texts)

    def having(self, word: int) -> np.ndarray:
        """Return the texts that hold a word."""
        place = self.terms.searchsorted(np.uint32(word))
        if place == len(self.terms) or self.terms[place] != word:
            return self.postings[:0]
        return self.postings[self.term_starts[place] : self.term_starts[place + 1]]

    def words_at(self, number: int) -> list[int]:
        return self.words[self.word_starts[number] + 1 : self.word_starts[number + 1]].tolist()

    def _lists(self, terms: np.ndarray) -> list[np.ndarray]:
        """Return the postings of those terms that the index has."""
        firsts = self.term_starts[np.searchsorted(self.terms, terms)].tolist()
        lasts = self.term_starts[np.searchsorted(self.terms, terms, "right")].tolist()
        return [self.postings[a:b] for a, b in zip(firsts, lasts, strict=True) if a < b]


def _terms(words: np.ndarray) -> np.ndarray:
    """Return each word but the last, and then the hash of each with the next."""
    return np.concatenate([words[:-1], (words[:-1] + np.uint32(1)) * _MIXER + words[1:]])


def _whole_terms(text: str) -> list[int]:
    # Not through the cache, which they would flood.
    return [number_of.__wrapped__(f"\n{each}") for each in (folded(text).strip(), outline_of(text))]


def _first_places(ordered: np.ndarray) -> np.ndarray:
    """Return where each run of equal values starts."""
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return np.flatnonzero(is_first)
