"""The keys and values that a search keeps from step to step."""

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.transfer import on_device


class KeyCache:
    """The keys and values that a search has computed.

    Each node of the growing prefix trees has a slot, which is a row of each layer's table.

    Nothing is copied when beams are reordered. A node on no beam's path gives up its slot, so the
    tables grow with the paths that are alive and not with all that were tried.
    """

    def __init__(self, source_keys: list[Tensor]) -> None:
        self.source_keys = source_keys  # For each layer: [source tokens, 2 * heads * size]
        self._tables = [keys.new_empty(0, keys.shape[1]) for keys in source_keys]
        self._depths = np.zeros(0, np.int64)
        self._new_slots = torch.zeros(0)

    def extend(self, paths: np.ndarray) -> np.ndarray:
        """[rows, depth] of slots -> [rows, depth + 1]. Slots on none of these paths are reused."""
        is_free = np.ones(len(self._depths), bool)
        is_free[paths] = False
        slots = np.flatnonzero(is_free)[: len(paths)]
        if len(slots) < len(paths):
            self._grow(max(2 * len(self._depths), 16 * len(paths), len(self.source_keys[0])))
            return self.extend(paths)
        self._depths[slots] = paths.shape[1]
        self._new_slots = on_device(slots, self.source_keys[0].device)
        return np.concatenate([paths, slots[:, None]], axis=1)

    @property
    def positions(self) -> Tensor:
        """[slots], the depth of each one's node"""
        return on_device(self._depths, self._new_slots.device)

    def store(self, layer: int, projected: Tensor) -> Tensor:
        """Keep the keys and values that follow the new nodes' queries, and return the table."""
        table = self._tables[layer]
        new = projected[:, -table.shape[1] :].to(table.dtype)
        return table.index_copy_(0, self._new_slots, new)

    def _grow(self, slots: int) -> None:
        for layer, table in enumerate(self._tables):
            self._tables[layer] = table.new_empty(slots, table.shape[1])
            self._tables[layer][: len(table)] = table
        self._depths = np.pad(self._depths, (0, slots - len(self._depths)))
