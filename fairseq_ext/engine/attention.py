"""Attention over packed tokens, through the kernel that suits the device and the shapes."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_ext.engine.kernels.short_attention import ShortAttention, suits_short_attention
from fairseq_ext.engine.packing import Blocks, take

_WIDEST_HEAD = 128  # Beyond that, not every GPU has a backward pass with dropout.
_MOST_KEYS = 128  # Beyond that, the logits leave a CPU's cache, which torch's fused kernel avoids.


@dataclass(frozen=True)
class Heads:
    count: int
    size: int
    scale: float  # Of the logits.
    dropout: float = 0.0


@dataclass(frozen=True)
class DistanceBias:
    """T5's bias of the logits. The ends of its table hold for all keys that lie further away."""

    table: Tensor  # [heads, 2 * reach + 1], by the key's position less the query's
    query_positions: Tensor
    key_positions: Tensor

    @property
    def reach(self) -> int:
        return self.table.shape[1] // 2

    def within(self, blocks: Blocks) -> Tensor:
        """[blocks, heads, Q, K]"""
        queries = take(self.query_positions, blocks.queries).view(blocks.count, -1, 1)
        keys = take(self.key_positions, blocks.keys).view(blocks.count, 1, -1)
        columns = (keys + self.reach - queries).clamp_(0, 2 * self.reach)
        bias = self.table.index_select(1, columns.flatten()).view(-1, *columns.shape)
        return bias.transpose(0, 1).contiguous()


class Attention:
    """Attention within `blocks`. What the layers of one pass share is worked out once.

    `rows` counts the tokens and any rows of padding after them.
    """

    def __init__(self, blocks: Blocks, rows: int, bias: DistanceBias | None = None) -> None:
        self.blocks, self._slots = blocks, blocks.slots
        self._bias = bias.within(blocks) if bias else None
        if blocks.slots is not None and rows > len(blocks.slots):
            self._slots = F.pad(blocks.slots, (0, rows - len(blocks.slots)))
        self._mask: Tensor | None = None
        self._pieces: list[Tensor] = []
        self._short: ShortAttention | None = None

    def __call__(self, own: Tensor, stored: Tensor | None, heads: Heads) -> Tensor:
        """[rows, 3 * heads * size] of queries, keys and values -> [rows, heads * size]

        With `stored` keys and values, as [keys, 2 * heads * size], only `own`'s queries are read.
        """
        shape = (-1, heads.count, heads.size)
        own = own.unflatten(1, shape)
        if stored is None:
            return self._attend(own, None, heads.scale, heads.dropout)
        queries = own if own.shape[1] == 1 else own[:, :1]  # A slice's gradient is a copy.
        return self._attend(queries, stored.unflatten(1, shape), heads.scale, heads.dropout)

    def _attend(self, own: Tensor, source: Tensor | None, scale: float, dropout: float) -> Tensor:
        """Mix the values that each query sees, into [rows, heads * size].

        `own` is [rows, 3 or 1, heads, size], and `source` [its rows, 2, heads, size].
        """
        blocks = self.blocks
        is_plain = source is None and self._bias is None and blocks.offsets is not None
        if is_plain and has_unpadded_kernel(own):
            # `torch.nn.attention.varlen` calls the same operator, but passes no dropout on to it.
            bounds = (blocks.offsets, blocks.offsets, blocks.longest, blocks.longest)
            flash = torch.ops.aten._flash_attention_forward
            return flash(*own.unbind(1), *bounds, dropout, False, False, scale=scale)[0].flatten(1)

        keys = len(own if blocks.keys is None else blocks.keys) // blocks.count
        if own.requires_grad and not dropout and suits_short_attention(own, keys):
            return self._on_kernels(own, keys)(own, source, scale)
        is_small = own.is_cpu and keys <= _MOST_KEYS and not torch.is_grad_enabled()
        query, key, value = (self._by_pieces if is_small else self._by_rows)(own, source)
        mask = self._additive_mask(query.dtype)
        # torch's fused CPU kernel has no dropout, and on small blocks it loses to two products.
        if is_small or (own.is_cpu and (dropout > 0 or own.dtype == torch.bfloat16)):
            logits = query.contiguous().mul(scale) @ key.contiguous().mT
            weights = (logits if mask is None else logits.add_(mask)).softmax(-1)
            mixed = with_dropout(weights, dropout) @ value.contiguous()
        else:
            with nullcontext() if own.is_cpu else without_cudnn_attention():
                mixed = F.scaled_dot_product_attention(
                    query, key, value, mask, dropout, scale=scale
                )
        if is_small:
            return mixed.flatten(0, 2).index_select(0, self._pieces[3]).view(len(own), -1)
        return take(mixed.transpose(1, 2).flatten(2).flatten(0, 1), self._slots)

    def _on_kernels(self, own: Tensor, keys: int) -> ShortAttention:
        if self._short is None:
            blocks, mask = self.blocks, self._additive_mask(own.dtype)
            queries = len(own if blocks.queries is None else blocks.queries) // blocks.count
            shape = (blocks.count, own.shape[2], queries, keys)
            # All layers share it, so a layer that is recomputed must not count it as its own.
            with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
                self._short = ShortAttention(blocks, self._slots, mask, shape)
        return self._short

    def _by_rows(self, own: Tensor, source: Tensor | None) -> list[Tensor]:
        """Queries, keys and values, each [blocks, heads, Q or K, size]."""
        blocks = self.blocks
        query, key_value = own.split([1, 2], dim=1) if source is None else (own, source)
        parts = [take(query, blocks.queries).squeeze(1), *take(key_value, blocks.keys).unbind(1)]
        return [part.unflatten(0, (blocks.count, -1)).transpose(1, 2) for part in parts]

    def _by_pieces(self, own: Tensor, source: Tensor | None) -> list[Tensor]:
        """Gather as `_by_rows` does, in one copy with no gradient. A piece is a token's head."""
        blocks, (rows, _, heads, size) = self.blocks, own.shape
        inputs = [own, *[own if source is None else source] * 2]
        if not self._pieces:
            indices = (blocks.queries, blocks.keys, blocks.keys, self._slots)
            *tokens, slots = (torch.arange(rows) if index is None else index for index in indices)
            numbers, length = torch.arange(heads), len(tokens[0]) // blocks.count
            for each, part, index in zip(inputs, (0, -2, -1), tokens, strict=True):
                firsts = (index * each.shape[1] + part % each.shape[1]) * heads
                self._pieces.append((firsts.view(blocks.count, 1, -1) + numbers[:, None]).flatten())
            firsts = slots // length * heads * length + slots % length
            self._pieces.append((firsts[:, None] + numbers * length).flatten())
        return [
            each.flatten(0, 2).index_select(0, pieces).view(blocks.count, heads, -1, size)
            for each, pieces in zip(inputs, self._pieces, strict=False)
        ]

    def _additive_mask(self, dtype: torch.dtype) -> Tensor | None:
        if self._mask is None:
            visible, bias = self.blocks.visible, self._bias
            self._mask = None if visible is None else additive_mask(visible, dtype)
            if bias is not None:
                self._mask = (bias if self._mask is None else bias + self._mask).to(dtype)
        return self._mask


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """0 where a key is visible. Elsewhere it is low, but leaves room to add a logit."""
    return visible.logical_not().to(dtype).mul_(torch.finfo(dtype).min / 2)


def has_unpadded_kernel(heads: Tensor) -> bool:
    """Whether FlashAttention takes these heads: it needs 16 bits, and a GPU from Ampere on."""
    if heads.element_size() != 2 or heads.shape[-1] % 8 or heads.shape[-1] > _WIDEST_HEAD:
        return False
    if not heads.is_cuda:
        return heads.is_meta  # That device stands in for a GPU where operations are counted.
    is_built = torch.backends.cuda.is_flash_attention_available()
    return is_built and torch.cuda.get_device_capability(heads.device) >= (8, 0)


def without_cudnn_attention() -> AbstractContextManager[None]:
    """cuDNN's kernel plans anew for each shape, and nearly every batch here has a new one."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(kernels)


def with_dropout(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    return values * dropout_mask(values, rate) if values.is_cpu else F.dropout(values, rate)


def dropout_mask(like: Tensor, rate: float) -> Tensor:
    """0 or 1 / (1 - rate) for each element, from 16 random bits each.

    On a CPU, `F.dropout` spends 64 bits and a branch on an element, which takes as long as the
    layer's matrix products.
    """
    words = torch.empty(-(-like.numel() // 4), dtype=torch.int64, device=like.device)
    bits = words.random_(-(2**63), None).view(torch.int16)[: like.numel()].view(like.shape)
    kept = bits.ge_(min(round(rate * 2**16), 2**16 - 1) - 2**15)
    return kept.to(like.dtype).mul_(1 / (1 - rate) if rate < 1 else 0.0)
