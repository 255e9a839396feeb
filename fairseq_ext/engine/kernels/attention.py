"""Attention on the kernels."""

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.attention import DistanceBias, Heads
from fairseq_ext.engine.kernels import structures
from fairseq_ext.engine.kernels.library import Kernels
from fairseq_ext.engine.kernels.structures import address
from fairseq_ext.engine.packing import Layout, Packing, Paths, ToSources

_FLOAT_BYTES = 4


class KernelAttention:
    """Computes attention on the C kernels for one pass, as `Attention` does on torch.

    The layout is checked once, and the tensors at each call.

    The kernel takes a vector's worth of one sequence's queries at a time. A row of `_groups` has
    the first of them, their count, and the start and length of a run of keys that all of them see.
    """

    def __init__(self, kernels: Kernels, layout: Layout, bias: DistanceBias | None) -> None:
        self._kernels, self._bias, self._rows = kernels, bias, int(layout.lengths.sum())
        self._indices: dict[str, np.ndarray] = {}
        self._path_length = 0
        if isinstance(layout, Packing):
            runs = self._read_trees(layout)
        elif isinstance(layout, Paths):
            runs = self._read_paths(layout)
        else:
            runs = self._read_sources(layout)
        self._groups = _group_queries(layout.lengths, *runs, kernels.lanes)
        if self._groups.min() < 0:
            raise ValueError("a run of keys starts before the first")

    def _read_trees(self, packing: Packing) -> tuple[np.ndarray, np.ndarray]:
        self._keys_needed, self._most_keys = self._rows, int(packing.lengths.max())
        stems, parents = packing.stems.repeat(packing.lengths), packing.parents
        is_in_order = len(parents) == self._rows and (packing.stems <= packing.lengths).all()
        is_earlier_node = (stems <= parents) & (parents < packing.offsets)
        if not (is_in_order and ((parents < 0) | is_earlier_node).all()):
            raise ValueError("a token's parent must stand between the stem and the token")
        parents, last_descendants = (each.astype(np.int64) for each in packing.family)
        self._indices = {"parents": parents, "last_descendants": last_descendants}
        return packing.starts, packing.stems

    def _read_paths(self, paths: Paths) -> tuple[np.ndarray, np.ndarray]:
        keys = np.ascontiguousarray(paths.keys, np.int64)
        if len(keys) != self._rows or keys.min() < 0:
            raise ValueError("each query needs a path of stored keys")
        self._indices, self._path_length = {"paths": keys}, keys.shape[1]
        self._keys_needed = int(keys.max()) + 1
        self._most_keys = self._kernels.lanes * self._path_length
        return 0 * paths.lengths, 0 * paths.lengths

    def _read_sources(self, layout: ToSources) -> tuple[np.ndarray, np.ndarray]:
        self._keys_needed = int((layout.source_starts + layout.source_lengths).max())
        self._most_keys = int(layout.source_lengths.max())
        return layout.source_starts, layout.source_lengths

    def __call__(self, own: Tensor, stored: Tensor | None, heads: Heads) -> Tensor:
        rows, width = self._rows, heads.count * heads.size
        parts = own.shape[1] // width if stored is not None else 3
        queries = address(own, rows, max(parts, 1) * width)
        if stored is None:
            keys, key_rows, key_stride = queries + _FLOAT_BYTES * width, rows, 3 * width
        else:
            key_rows, key_stride = stored.shape[0], 2 * width
            keys = address(stored, key_rows, key_stride)
        if key_rows < self._keys_needed or heads.size % 16:
            raise ValueError("the keys are too few, or the heads' size is no multiple of 16")
        attention = structures.Attention(
            *(queries, keys, keys + _FLOAT_BYTES * width, parts * width, key_stride),
            *(heads.count, heads.size, heads.scale),
            path_length=self._path_length,
        )
        for name, index in self._indices.items():
            setattr(attention, name, index.ctypes.data)
        if bias := self._bias:
            attention.reach = bias.reach
            attention.bias = address(bias.table, heads.count, 2 * bias.reach + 1)
            attention.query_positions = address(bias.query_positions, rows, dtype=torch.int64)
            attention.key_positions = address(bias.key_positions, key_rows, dtype=torch.int64)
        outputs, groups = own.new_empty(rows, width), self._groups
        arguments = (groups.ctypes.data, len(groups), self._most_keys, outputs.data_ptr())
        self._kernels.call("attend", attention, *arguments)
        return outputs


def _group_queries(
    lengths: np.ndarray, key_starts: np.ndarray, key_lengths: np.ndarray, lanes: int
) -> np.ndarray:
    counts, ends = -(-lengths // lanes), lengths.cumsum()
    owners = np.arange(len(lengths)).repeat(counts)
    numbers = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    groups = np.empty((len(owners), 4), np.int64)
    groups[:, 0] = (ends - lengths)[owners] + lanes * numbers
    groups[:, 1] = np.minimum(lanes, ends[owners] - groups[:, 0])
    groups[:, 2], groups[:, 3] = key_starts[owners], key_lengths[owners]
    return groups
