"""The first embeddings of new characters.

A model writes its unknown token where a letter of its target language belongs, and goes on rightly
after it. So such a letter starts from that token's row, and leans towards related pieces: the state
that precedes the Ö of "Öffnung" already favours "öffnen" and "öffnet" over "ändern".

Any other character is mostly copied from the source, and for that it needs a row unlike all others.
From the unknown token's row, a frequent < would learn to take the place of a rare Ä too.
"""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor

from fairseq_ext.models.translation.vocabulary.pieces import WORD_START

# How far a letter leans towards its relatives, and towards the pieces of its case.
_LEANING, _CASE_LEANING = 0.4, 2.0
_LEAD = 0.05  # A letter stands this much further from the mean row than the unknown token does.
# The shares in another character's row. Each is well below 1, or it would take that piece's place.
_OF_SIMILAR, _OF_ARBITRARY, _ARBITRARY_PIECES = 0.5, 0.55, 4
_FEWEST_RELATIVES = 3  # The mean of fewer says more of their frequency than of their first letter.
_BASES = {"œ": "o", "Œ": "O", "æ": "a", "Æ": "A", "ø": "o", "Ø": "O", "ß": "s"}  # Unicode has none.


class FirstRows:
    """Makes new rows for a table of embeddings or an output layer, from those of its `pieces`."""

    def __init__(self, table: Tensor, pieces: Mapping[str, int], unknown_id: int) -> None:
        self._table, self._ids = table.detach().float(), sorted(pieces.values())
        self._unknown, self._centre = self._table[unknown_id], self._mean(self._ids)
        self._by_start: dict[str, list[int]] = defaultdict(list)
        self._alone: dict[str, list[int]] = defaultdict(list)
        for piece, index in sorted(pieces.items()):
            text = piece.removeprefix(WORD_START)
            self._by_start[text[:1]].append(index)
            if len(text) == 1:
                self._alone[text].append(index)
        self._by_category: dict[str, list[str]] = defaultdict(list)
        for character in self._alone:
            self._by_category[unicodedata.category(character)].append(character)

    def of(self, characters: Sequence[str], letters: Collection[str]) -> Tensor:
        """Return the first rows of new characters, as [characters, width].

        Characters among the `letters` take the unknown token's place at once.
        """
        capitals = [c for c in characters if c in letters and c.isupper()]
        small = [c for c in characters if c in letters and not c.isupper()]
        rows = {c: self._to_copy(c) for c in characters if c not in letters}
        start = self._unknown + _LEAD * (self._unknown - self._centre)
        case = (self._of_case(str.isupper) - self._of_case(str.islower)) / 2
        to_capitals = _CASE_LEANING * case if capitals and small else 0
        for group, own_start in ((capitals, start + to_capitals), (small, start - to_capitals)):
            if group:
                # Centred, so that in any state the best of them is at least as likely as its start.
                related = torch.stack([self._related(letter) for letter in group])
                leaning = _LEANING * (related - related.mean(0))
                rows |= dict(zip(group, own_start + leaning, strict=True))
        return torch.stack([rows[character] for character in characters])

    def _related(self, letter: str) -> Tensor:
        """Return the row that a new letter leans towards.

        Half is from the pieces that start as the letter does, and half from the most similar
        letter.
        """
        starting = self._mean(self._starting_with(_base(letter)) or self._arbitrary(letter))
        if own := self._starting_with(letter):
            starting = starting.lerp(self._mean(own), min(1, len(own) / _FEWEST_RELATIVES))
        return (starting + self._similar(letter)) / 2

    def _to_copy(self, character: str) -> Tensor:
        arbitrary = (self._table[self._arbitrary(character)] - self._centre).sum(0)
        similar = self._similar(character) - self._centre
        return self._centre + _OF_SIMILAR * similar + _OF_ARBITRARY * arbitrary

    def _similar(self, character: str) -> Tensor:
        """Return the row of a character without its accents, or of its nearest kin in Unicode."""
        base = _base(character)
        if base not in self._alone and (alike := self._by_category[unicodedata.category(base)]):
            base = min(alike, key=lambda other: abs(ord(other) - ord(character)))
        return self._mean(self._alone[base]) if base in self._alone else self._centre

    def _arbitrary(self, character: str) -> list[int]:
        return random.Random(character).choices(self._ids, k=_ARBITRARY_PIECES)

    def _starting_with(self, character: str) -> list[int]:
        cases = sorted({character.lower(), character.upper()})
        return [index for case in cases for index in self._by_start.get(case, ())]

    def _of_case(self, has_case: Callable[[str], bool]) -> Tensor:
        ids = [
            index for start in filter(has_case, self._by_start) for index in self._by_start[start]
        ]
        return self._mean(ids or self._ids)

    def _mean(self, ids: list[int]) -> Tensor:
        return self._table[ids].mean(0)


def _base(character: str) -> str:
    return _BASES.get(character) or unicodedata.normalize("NFD", character)[0]
