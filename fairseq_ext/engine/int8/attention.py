"""Attention between int8 products, with the fewest copies that torch's own operations allow."""

import torch
from torch import Tensor

from fairseq_ext.engine.encoder.layer import attend
from fairseq_ext.engine.packing import Blocks
from fairseq_ext.engine.trees.rows import additive_mask

_MOST_KEYS = 128  # Beyond this the logits leave the cache, which torch's fused kernel avoids.


class BlockAttention:
    """For all the layers of one pass. On small blocks, two products beat the fused kernel."""

    def __init__(self, blocks: Blocks, tokens: int, heads: int) -> None:
        self._blocks, self._heads = blocks, heads
        queries, keys, slots = (
            torch.arange(tokens) if index is None else index
            for index in (blocks.queries, blocks.keys, blocks.slots)
        )
        self._is_small = len(keys) <= _MOST_KEYS * blocks.count
        # A piece is one head of one token. Gathering pieces also puts the heads first.
        numbers, length = torch.arange(heads), len(queries) // blocks.count
        self._pieces = [
            ((3 * index.view(blocks.count, 1, -1) + part) * heads + numbers[:, None]).flatten()
            for part, index in enumerate((queries, keys, keys))
        ]
        firsts = slots // length * heads * length + slots % length
        self._outputs = (firsts[:, None] + numbers * length).flatten()
        visible = blocks.visible
        self._mask = torch.zeros(1) if visible is None else additive_mask(visible, torch.float32)

    def __call__(self, qkv: Tensor) -> Tensor:
        """[tokens, 3 * width] -> [tokens, width]"""
        if not self._is_small:
            return attend(qkv, self._blocks, self._heads, dropout=0)
        size = qkv.shape[1] // 3 // self._heads
        query, key, value = (
            qkv.view(-1, size).index_select(0, each).view(self._blocks.count, self._heads, -1, size)
            for each in self._pieces
        )
        logits = query @ key.mT
        mixed = torch.add(self._mask, logits, alpha=size**-0.5, out=logits).softmax(-1) @ value
        return mixed.view(-1, size).index_select(0, self._outputs).view(len(qkv), -1)
