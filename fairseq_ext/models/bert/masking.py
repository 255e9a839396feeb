"""Choosing the tokens that a masked language model must predict, and hiding them.

Of the chosen tokens, 80% become the mask, 10% a random token and 10% stay. Special tokens, the
unknown token among them, are never chosen and never put in at random.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fairseq_ext.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MASK_SHARE, RANDOM_SHARE = 0.8, 0.1  # The rest of the chosen tokens stay as they are.


@dataclass(frozen=True)
class MaskingVocabulary:
    size: int
    mask: int
    special: list[int]

    @classmethod
    def of(cls, tokenizer: "PreTrainedTokenizerBase") -> "MaskingVocabulary":
        if tokenizer.mask_token_id is None:
            raise InputError(
                "the tokenizer has no mask token",
                "Use the tokenizer of a masked language model",
                path=tokenizer.name_or_path,
            )
        added = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
        special = sorted({*tokenizer.all_special_ids, *added})
        return cls(len(tokenizer), tokenizer.mask_token_id, special)

    @cached_property
    def is_ordinary(self) -> np.ndarray:
        return np.isin(np.arange(self.size), self.special, invert=True)

    @cached_property
    def ordinary(self) -> np.ndarray:
        return np.flatnonzero(self.is_ordinary)


@dataclass(frozen=True)
class Masking:
    vocabulary: MaskingVocabulary
    rate: float = 0.15
    max_predictions: int | None = None
    whole_words: bool = False

    def __call__(
        self, tokens: np.ndarray, word_starts: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The tokens as the model sees them, and the sorted positions that it must predict."""
        candidates = np.flatnonzero(self.vocabulary.is_ordinary[tokens])
        cap = self.max_predictions or len(tokens)
        count = min(cap, max(1, round(self.rate * len(candidates))))
        if self.whole_words and len(candidates):
            chosen = np.sort(_choose_words(candidates, word_starts, count, cap, rng))
        else:
            chosen = np.sort(rng.permutation(candidates)[:count])

        draws = rng.random(len(chosen))
        ordinary = self.vocabulary.ordinary
        hidden = tokens.copy()
        hidden[chosen] = np.select(
            [draws < MASK_SHARE, draws < MASK_SHARE + RANDOM_SHARE],
            [self.vocabulary.mask, ordinary[rng.integers(len(ordinary), size=len(chosen))]],
            tokens[chosen],
        )
        return hidden, chosen


def _choose_words(
    candidates: np.ndarray, word_starts: np.ndarray, count: int, cap: int, rng: np.random.Generator
) -> np.ndarray:
    """Words in random order, each taken if all its pieces still fit into `count`."""
    follows_a_gap = np.diff(candidates, prepend=-2) > 1
    starts = np.flatnonzero(word_starts[candidates] | follows_a_gap)
    sizes = np.diff(starts, append=len(candidates))
    room = min(cap, max(count, sizes.min()))  # A short text of long words still gives one.
    chosen: list[int] = []
    for word in rng.permutation(len(starts)):
        if len(chosen) + sizes[word] <= room:
            chosen += range(starts[word], starts[word] + sizes[word])
    return candidates[chosen]
