"""The memory of linear attention as a layer of transformers' cache, which `generate` handles."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicLayer

from fairseq_ext.errors import InputError
from fairseq_ext.models.lm.linearized.attention import Memory


class MemoryLayer(CacheLayerMixin):
    """It passes keys and values on untouched. The attention function replaces `memory`."""

    is_sliding = False
    supports_early_init = False

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.memory: Memory | None = None
        self.length = 0

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """The first step makes the memory."""

    def update(self, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        self.length += key.shape[2]
        return key, value

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length + query_length, 0

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return -1

    def reorder_cache(self, rows: Tensor) -> None:
        self.memory = self.memory and self.memory.select(rows)

    batch_select_indices = reorder_cache

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.memory:
            self.reorder_cache(torch.arange(len(self.memory.keys)).repeat_interleave(repeats))

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove:
            raise InputError(
                "linear attention cannot take tokens back",
                "Generate without an assistant or lookup",
            )


def memory_layer(cache: Cache, index: int) -> MemoryLayer:
    """Take over the empty layer that transformers made for keys and values."""
    while len(cache.layers) <= index:
        cache.layers.append(DynamicLayer())
    layer = cache.layers[index]
    if not isinstance(layer, MemoryLayer):
        if not isinstance(layer, DynamicLayer) or layer.get_seq_length():
            raise InputError(
                "a linearized model keeps its own state, and starts from an empty, dynamic cache",
                "Leave out cache_implementation, and any cache of another model",
            )
        layer = cache.layers[index] = MemoryLayer()
    return layer
