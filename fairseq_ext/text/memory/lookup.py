"""What a translation memory has for a source: approved translations, matches and examples."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fairseq_ext.text.memory.adapting import adapt, is_same_source
from fairseq_ext.text.memory.pairs import Examples, Match, Pair
from fairseq_ext.text.memory.sentence_pairs import sentences_of
from fairseq_ext.text.memory.shelf import Shelf
from fairseq_ext.text.memory.wording import number_of, words_of

MOST_MATCHES, _MOST_APPROVED = 8, 8
_CLOSEST_EXAMPLES, _MOST_EXAMPLES_FOR_WORDS = 6, 8  # For each sentence.
_MOST_TRIED_FOR_A_WORD = 32
_TRIED_FOR_EACH = 2  # Some entries turn out to be replaced.
_MOST_SENTENCES = 64  # The later ones of a longer source get no examples.


class _Place(NamedTuple):
    """A memory entry that a search found. Compared as tuples, the greatest is the best."""

    closeness: float
    shelf: int
    times: int
    number: int


@dataclass(frozen=True)
class Found:
    """What the translation memory has for one source.

    `matches` are for the whole source, and `examples` for its sentences and its words.
    """

    approved: list[str]
    matches: list[Match]
    examples: Examples


class Memory:
    """A translation memory, which finds approved translations and close matches for a source.

    A later shelf's pair replaces those with its source and its context.
    """

    def __init__(self, shelves: Sequence[Shelf]) -> None:
        self.shelves = list(shelves)
        self.find = lru_cache(maxsize=2**12)(self._find)
        self._pair = lru_cache(maxsize=2**14)(self._read_unless_replaced)

    def _find(self, source: str, context: str = "") -> Found:
        near, sentences = self._near(source), sentences_of(source)[:_MOST_SENTENCES]
        examples = {}
        for sentence in dict.fromkeys(sentences):
            own = near if len(sentences) == 1 else self._near(sentence)
            closest = self._best(own, _CLOSEST_EXAMPLES)
            if places := closest + self._for_other_words(sentence, closest):
                examples[sentence] = self._as_matches(places)
        matches = self._as_matches(self._best(near, MOST_MATCHES))
        return Found(self.approved(source, context), matches, examples)

    def matches(self, source: str) -> list[Match]:
        """Return the pairs whose sources are closest to this one, the closest first."""
        return self._as_matches(self._best(self._near(source), MOST_MATCHES))

    def approved(self, source: str, context: str = "") -> list[str]:
        """Return the source's approved translations, the commonest first.

        Translations with the same context beat others, then those of the very same source, and then
        those on a later shelf.
        """
        found = []
        for age, shelf in enumerate(self.shelves):
            for number in shelf.index.alike(source):
                pair = shelf[number]
                if number < shelf.wholes and (text := adapt(pair.translation, pair.source, source)):
                    claim = (pair.context == context, is_same_source(pair.source, source), age)
                    found.append((claim, int(shelf.counts[number]), number, text))
        found.sort(reverse=True)
        best = (text for claim, _, _, text in found if claim == found[0][0])
        return list(dict.fromkeys(best))[:_MOST_APPROVED]

    def _as_matches(self, places: list[_Place]) -> list[Match]:
        found = ((self._pair(p.shelf, p.number), p) for p in places)
        return [Match(*pair[:2], round(p.closeness, 4), p.times) for pair, p in found if pair]

    def _near(self, text: str) -> list[_Place]:
        words = list(map(number_of, words_of(text)))
        return [
            place
            for age, shelf in enumerate(self.shelves)
            for place in self._closest(age, words, shelf.index.near(words), MOST_MATCHES)
            if place.closeness
        ]

    def _closest(self, age: int, words: list[int], numbers: np.ndarray, count: int) -> list[_Place]:
        """Return those of a shelf's entries that `_best` may look at for `count` of them."""
        shelf = self.shelves[age]
        values, times = shelf.index.closeness(words, numbers), shelf.counts[numbers]
        best = np.lexsort((numbers, times, values))[-_TRIED_FOR_EACH * count :]
        rows = zip(values[best].tolist(), times[best].tolist(), numbers[best].tolist(), strict=True)
        return [_Place(value, age, often, number) for value, often, number in rows]

    def _best(self, places: Iterable[_Place], count: int) -> list[_Place]:
        best = heapq.nlargest(_TRIED_FOR_EACH * count, places)
        return [each for each in best if self._pair(each.shelf, each.number)][:count]

    def _for_other_words(self, sentence: str, closest: list[_Place]) -> list[_Place]:
        """Return the closest entry for each word that the examples still lack, rarest first."""
        words = list(map(number_of, words_of(sentence)))
        lacking = set(words).difference(*map(self._words, closest))
        indexes = [shelf.index for shelf in self.shelves]
        chosen: list[_Place] = []
        for word in sorted(lacking, key=lambda w: (sum(len(i.having(w)) for i in indexes), w)):
            if word in lacking and len(chosen) < _MOST_EXAMPLES_FOR_WORDS:
                for place in self._best(self._having(word, words), 1):
                    chosen.append(place)
                    lacking.difference_update(self._words(place))
        return chosen

    def _having(self, word: int, words: list[int]) -> Iterator[_Place]:
        for age, shelf in enumerate(self.shelves):
            numbers = shelf.index.having(word)[-_MOST_TRIED_FOR_A_WORD:]
            yield from self._closest(age, words, numbers, 1)

    def _words(self, place: _Place) -> list[int]:
        return self.shelves[place.shelf].index.words_at(place.number)

    def _read_unless_replaced(self, age: int, number: int) -> Pair | None:
        pair = self.shelves[age][number]
        for shelf in self.shelves[age + 1 :]:
            later = (shelf[each] for each in shelf.index.alike(pair.source))
            if any(
                p.context == pair.context and is_same_source(p.source, pair.source) for p in later
            ):
                return None
        return pair
