"""The first embeddings of new characters.

A model writes its unknown token where one of them belongs, and goes on rightly after it. So each
starts from that token's row, and leans towards the pieces that are related to it: the state that
precedes the Ö of "Öffnung" already favours "öffnen" and "öffnet" over "ändern".
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor

from fairseq_ext.models.translation.vocabulary.pieces import WORD_START

# How far a row leans towards its relatives, and towards the pieces of its case.
_LEANING, _CASE_LEANING = 0.5, 1.5
# The unknown token's logit stands far above the mean piece's where it is written. By this share of
# that distance, an expected character starts above it, and any other below.
_LEAD, _LAG = 0.05, -0.15
_FEWEST_RELATIVES = 5  # The mean of fewer says more of their frequency than of their first letter.
_BASES = {"œ": "o", "Œ": "O", "æ": "a", "Æ": "A", "ø": "o", "Ø": "O", "ß": "s"}  # Unicode has none.


class FirstRows:
    """Makes new rows for a table of embeddings or an output layer, from those of its `pieces`."""

    def __init__(self, table: Tensor, pieces: Mapping[str, int], unknown_id: int) -> None:
        self._table, self._ids = table.detach().float(), sorted(pieces.values())
        self._unknown = self._table[unknown_id]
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

    def of(self, characters: Sequence[str], expected: Collection[str]) -> Tensor:
        """[characters, width]. The `expected` ones take the unknown token's place at once."""
        distance, groups = self._unknown - self._mean(self._ids), defaultdict(list)
        for character in characters:
            groups[character in expected, character.isupper(), character.islower()].append(
                character
            )
        capitals, small = self._of_case(str.isupper), self._of_case(str.islower)
        rows = {}
        for (is_expected, is_upper, is_lower), group in groups.items():
            start = self._unknown + (_LEAD if is_expected else _LAG) * distance
            if is_upper != is_lower and (is_expected, is_lower, is_upper) in groups:
                own, other = (capitals, small) if is_upper else (small, capitals)
                start = start + _CASE_LEANING * (own - other) / 2
            # Centred, so that in any state the best of a group is at least as likely as its start.
            related = torch.stack([self._related(character) for character in group])
            rows |= dict(zip(group, start + _LEANING * (related - related.mean(0)), strict=True))
        return torch.stack([rows[character] for character in characters])

    def _related(self, character: str) -> Tensor:
        """Half is from the pieces that start as it does, and half from the most similar character.

        Where none starts so, an arbitrary piece sets it apart from other new characters.
        """
        base = _BASES.get(character) or unicodedata.normalize("NFD", character)[0]
        arbitrary = [self._ids[ord(character) % len(self._ids)]]
        starting = self._mean(self._starting_with(base) or arbitrary)
        if own := self._starting_with(character):
            starting = starting.lerp(self._mean(own), min(1, len(own) / _FEWEST_RELATIVES))
        if base not in self._alone and (alike := self._by_category[unicodedata.category(base)]):
            base = min(alike, key=lambda other: abs(ord(other) - ord(character)))
        return (starting + self._mean(self._alone.get(base, arbitrary))) / 2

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
