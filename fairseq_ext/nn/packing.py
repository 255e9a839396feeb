"""Sequences laid end to end without padding, and which of their tokens see which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.nn.onednn_product import ROW_MULTIPLE, onednn_is_faster

TREE_BLOCK_QUERIES = 32


@dataclass(frozen=True)
class Blocks:
    """Attention over packed tokens as a batch of small, dense problems.

    An index of None means that the packed tokens already lie in that order.
    """

    count: int
    queries: Tensor | None = None  # [count * Q], indices of tokens
    keys: Tensor | None = None  # [count * K], indices of tokens
    visible: Tensor | None = None  # [count, 1, Q or 1, K], None if every query sees every key
    slots: Tensor | None = None  # [tokens], where each token stands in `queries`

    @classmethod
    def of_rows(cls, is_token: Tensor, visible: Tensor) -> "Blocks":
        """One block for each row of a padded batch. `is_token` is [rows, length]."""
        flat = is_token.flatten()
        tokens = (flat.cumsum(0) - 1).clamp_(min=0)  # Padding repeats a token, and is never seen.
        return cls(len(is_token), tokens, tokens, visible, flat.nonzero().squeeze(1))

    def to(self, device: torch.device) -> "Blocks":
        tensors = (self.queries, self.keys, self.visible, self.slots)
        return Blocks(self.count, *(t if t is None else t.to(device) for t in tensors))


@dataclass(frozen=True)
class Packing:
    """Each sequence starts with a stem, whose tokens see each other, and may go on as a tree.

    A token of the tree sees the stem, its ancestors and itself. A plain sequence is all stem.
    """

    lengths: np.ndarray  # [sequences]
    stems: np.ndarray  # [sequences]
    parents: np.ndarray  # [tokens], counted from the sequence's start; -1 in the stem and at roots

    @classmethod
    def of_sequences(cls, lengths: Sequence[int]) -> "Packing":
        sizes = np.array(lengths, dtype=np.int64)
        return cls(sizes, sizes, np.full(sizes.sum(), -1))

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def is_plain(self) -> bool:
        return np.array_equal(self.lengths, self.stems)

    def visibility(self, sequence: int) -> np.ndarray:
        """[length, length]: whether the row's token sees the column's."""
        start, length, stem = self.starts[sequence], self.lengths[sequence], self.stems[sequence]
        visible = np.eye(length, dtype=bool)
        visible[:, :stem] = True
        for token, parent in enumerate(self.parents[start : start + length].tolist()):
            if parent >= 0:
                visible[token] |= visible[parent]
        return visible

    def padded(self) -> Blocks:
        """One block for each sequence, as stock layers need it."""
        count, width = len(self.lengths), self.lengths.max()
        is_token = torch.from_numpy(np.arange(width) < self.lengths[:, None])
        if self.is_plain:
            if is_token.all():
                return Blocks(count)
            return Blocks.of_rows(is_token, is_token[:, None, None])
        visible = np.zeros((count, 1, width, width), dtype=bool)
        visible[..., 0] = True  # A row of padding that saw nothing would be NaN.
        for sequence, length in enumerate(self.lengths):
            visible[sequence, 0, :length, :length] = self.visibility(sequence)
        return Blocks.of_rows(is_token, torch.from_numpy(visible))

    def blocks(self) -> Blocks:
        """A few queries of a tree at a time, with only the keys that they see.

        In depth-first order those are the stem, one chain of ancestors and the queries themselves,
        so the cost grows with the size of a tree and not with its square.
        """
        return self.padded() if self.is_plain else self._tree_blocks

    @cached_property
    def _tree_blocks(self) -> Blocks:
        parts = []
        for sequence, start in enumerate(self.starts):
            visibility = self.visibility(sequence)
            for first in range(0, len(visibility), TREE_BLOCK_QUERIES):
                rows = visibility[first : first + TREE_BLOCK_QUERIES]
                seen = np.flatnonzero(rows.any(axis=0))
                parts.append((start + seen, rows[:, seen]))

        # Round sizes, for the reason that `round_up_rows` gives.
        count, width = _round_up(len(parts), 8), _round_up(max(len(s) for s, _ in parts), 16)
        keys = np.zeros((count, width), dtype=np.int64)
        is_token = np.zeros((count, TREE_BLOCK_QUERIES), dtype=bool)
        visible = np.zeros((count, 1, TREE_BLOCK_QUERIES, width), dtype=bool)
        visible[..., 0] = True
        for block, (seen, rows) in enumerate(parts):
            keys[block, : len(seen)] = seen
            is_token[block, : len(rows)] = True
            visible[block, 0, : len(rows), : len(seen)] = rows
        rows_only = Blocks.of_rows(torch.from_numpy(is_token), torch.from_numpy(visible))
        return replace(rows_only, keys=torch.from_numpy(keys).flatten())


def take(rows: Tensor, index: Tensor | None) -> Tensor:
    """The rows that one of a `Blocks`' indices names."""
    return rows if index is None else rows.index_select(0, index)


def round_up_rows(rows: Tensor, *, always: bool = False) -> Tensor:
    """With a few rows of zeros more, where a new shape is dear.

    On a CPU, oneDNN compiles a product for each shape that it meets and keeps it. That takes
    milliseconds, and over an epoch gigabytes. It does the 16-bit products, and on some CPUs all.
    `always` is for float32 rows that will be multiplied in another precision.
    """
    uses_onednn = rows.is_cpu and (always or rows.element_size() == 2 or onednn_is_faster())
    if not uses_onednn or len(rows) < 256:
        return rows
    return F.pad(rows, (0, 0, 0, _round_up(len(rows), ROW_MULTIPLE) - len(rows)))


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
