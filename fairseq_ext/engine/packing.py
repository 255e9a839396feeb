"""Sequences laid end to end without padding, and which of their tokens see which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import round_up
from fairseq_ext.engine.transfer import TensorBatch

TREE_BLOCK_QUERIES = 32


@dataclass(frozen=True)
class Blocks(TensorBatch):
    """Attention over packed tokens as a batch of small, dense problems.

    An index of None means that the packed tokens already lie in that order.
    """

    count: int
    queries: Tensor | None = None  # [count * Q], indices of tokens
    keys: Tensor | None = None  # [count * K], indices of tokens
    visible: Tensor | None = None  # [count, 1, Q or 1, K], None if every query sees every key
    slots: Tensor | None = None  # [tokens], where each token stands in `queries`
    # If each block is a whole sequence that sees itself, a kernel can do without the above.
    offsets: Tensor | None = None  # [count + 1] in int32, where each starts
    longest: int = 0

    @classmethod
    def of_rows(cls, is_token: Tensor, visible: Tensor) -> "Blocks":
        """One block for each row of a padded batch. `is_token` is [rows, length]."""
        flat = is_token.flatten()
        tokens = (flat.cumsum(0) - 1).clamp_(min=0)  # Padding repeats a token, and is never seen.
        return cls(len(is_token), tokens, tokens, visible, flat.nonzero().squeeze(1))

    @classmethod
    def of_sequences(cls, lengths: np.ndarray) -> "Blocks":
        """One block for each sequence, in which every token sees the whole sequence."""
        longest = int(lengths.max())
        is_token = torch.from_numpy(np.arange(longest) < lengths[:, None])
        offsets = torch.from_numpy(np.append(0, lengths.cumsum()).astype(np.int32))
        blocks = cls.of_rows(is_token, is_token[:, None, None])
        return replace(blocks, offsets=offsets, longest=longest)


@dataclass(frozen=True)
class Packing(TensorBatch):
    """Each sequence starts with a stem, whose tokens see each other, and may go on as a tree.

    A token of the tree sees the stem, its ancestors and itself. A plain sequence is all stem.
    Trees lie in depth-first order.
    """

    lengths: np.ndarray  # [sequences]
    stems: np.ndarray  # [sequences]
    parents: np.ndarray  # [tokens], counted from the sequence's start; -1 in the stem and at roots
    prepared: Blocks | None = None

    @classmethod
    def of_sequences(cls, lengths: Sequence[int] | np.ndarray) -> "Packing":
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

    @property
    def owners(self) -> np.ndarray:
        """[tokens], the sequence that each belongs to"""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @property
    def offsets(self) -> np.ndarray:
        """[tokens], the place of each in its sequence"""
        return np.arange(len(self)) - self.starts.repeat(self.lengths)

    @property
    def family(self) -> tuple[np.ndarray, np.ndarray]:
        """[tokens] each: the parent and the last descendant, counted through all the sequences."""
        return self._parents, self._last_descendants

    def with_blocks(self) -> "Packing":
        """Return a copy with its blocks worked out, which a data worker can do in advance."""
        return replace(self, prepared=self.blocks())

    def padded(self) -> Blocks:
        """One block for each sequence, as stock layers need it."""
        if self.is_plain:
            blocks = Blocks.of_sequences(self.lengths)
            if self.lengths.min() < blocks.longest:
                return blocks
            return Blocks(blocks.count, offsets=blocks.offsets, longest=blocks.longest)
        slots = np.arange(self.lengths.max())
        is_token = slots < self.lengths[:, None]
        tokens = np.where(is_token, self.starts[:, None] + slots, -1)
        visible = self._visible(tokens, tokens, self.stems)
        return Blocks.of_rows(torch.from_numpy(is_token), visible)

    def blocks(self) -> Blocks:
        """A few queries of a tree at a time, with only the keys that they see.

        Those are the stem, the ancestors of the first query and the queries themselves, so the
        cost grows with the size of a tree and not with its square.
        """
        if self.prepared is not None:
            return self.prepared
        if self.is_plain:
            return self.padded()
        counts = -(-self.lengths // TREE_BLOCK_QUERIES)
        owners = np.arange(len(counts)).repeat(counts)
        starts, stems = self.starts[owners, None], self.stems[owners, None]
        numbers = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        queries = starts + numbers[:, None] * TREE_BLOCK_QUERIES + np.arange(TREE_BLOCK_QUERIES)
        queries[queries >= starts + self.lengths[owners, None]] = -1

        slots = np.arange(stems.max())
        parts = [np.where(slots < stems, starts + slots, -1)]
        ancestors = self._parents[queries[:, :1]]
        while (ancestors >= 0).any():
            parts.append(ancestors)
            ancestors = np.where(ancestors >= 0, self._parents[ancestors], -1)
        keys = np.hstack([*parts, np.where(queries >= starts + stems, queries, -1)])

        # The sizes are round, because oneDNN compiles a product for each shape.
        count, is_key = round_up(len(owners), 8), keys >= 0
        sizes = is_key.sum(1, keepdims=True)
        compact = np.full((count, round_up(int(sizes.max()), 16)), -1)
        compact[: len(keys)][np.arange(compact.shape[1]) < sizes] = keys[is_key]
        queries = np.pad(queries, ((0, count - len(owners)), (0, 0)), constant_values=-1)
        visible = self._visible(queries, compact, np.pad(stems[:, 0], (0, count - len(owners))))
        rows_only = Blocks.of_rows(torch.from_numpy(queries >= 0), visible)
        return replace(rows_only, keys=torch.from_numpy(compact.clip(min=0)).flatten())

    def _visible(self, queries: np.ndarray, keys: np.ndarray, stems: np.ndarray) -> Tensor:
        """[blocks, 1, Q, K] from tokens' numbers, or -1 for padding. The stem's keys come first."""
        queries, keys = queries.astype(np.int32)[:, :, None], keys.astype(np.int32)
        in_stem = np.arange(keys.shape[1]) < stems[:, None]
        first_seer = np.where(in_stem, 0, keys)
        last_seer = np.where(
            in_stem, len(self), np.where(keys < 0, -2, self._last_descendants[keys])
        )
        visible = (first_seer[:, None] <= queries) & (queries <= last_seer[:, None])
        visible[:, :, :1] |= queries < 0  # A row of padding that saw nothing would be NaN.
        return torch.from_numpy(visible[:, None])

    @cached_property
    def _parents(self) -> np.ndarray:
        """[tokens], the parent of each, counted through all the sequences."""
        return np.where(self.parents < 0, -1, self.parents + self.starts.repeat(self.lengths))

    @cached_property
    def _last_descendants(self) -> np.ndarray:
        """[tokens], the last descendant of each, found by steps that double in length."""
        last, children = np.arange(len(self), dtype=np.int32), np.flatnonzero(self._parents >= 0)
        np.maximum.at(last, self._parents[children], children.astype(np.int32))
        while not np.array_equal(further := last[last], last):
            last = further
        return last


@dataclass(frozen=True)
class ToSources(TensorBatch):
    """Sequences of a decoder's tokens, each of which sees one run of the sources' tokens."""

    lengths: np.ndarray  # [sequences]
    source_starts: np.ndarray  # [sequences]
    source_lengths: np.ndarray  # [sequences]
    prepared: Blocks | None = None

    def with_blocks(self) -> "ToSources":
        return replace(self, prepared=self.blocks())

    def blocks(self) -> Blocks:
        """Return a block for each sequence, with the keys of its source."""
        if self.prepared is not None:
            return self.prepared
        offsets = np.arange(self.source_lengths.max())
        is_key = offsets < self.source_lengths[:, None]
        keys = torch.from_numpy(self.source_starts[:, None] + offsets * is_key).flatten()
        visible = torch.from_numpy(is_key[:, None, None])
        return replace(Blocks.of_sequences(self.lengths), keys=keys, visible=visible)


@dataclass(frozen=True)
class Paths:
    """The newest token of each beam of a search, which sees the stored keys along its path."""

    lengths: np.ndarray  # [sources], how many beams each has. Only those share keys.
    keys: np.ndarray  # [beams, depth], each a slot of the `KeyCache`

    def blocks(self) -> Blocks:
        """Return a block for each beam, with the keys along its path."""
        return Blocks(len(self.keys), keys=torch.from_numpy(self.keys).flatten())


Layout = Packing | ToSources | Paths  # Which keys each query sees.


def take(rows: Tensor, index: Tensor | None) -> Tensor:
    """The rows that one of a `Blocks`' indices names."""
    return rows if index is None else rows.index_select(0, index)
