"""Attention over a few keys on the kernels, with its gradient."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.engine.kernels import structures
from fairseq_ext.engine.kernels.library import load_kernels, required_kernels
from fairseq_ext.engine.kernels.structures import address
from fairseq_ext.engine.packing import Blocks, take

_MOST_KEYS = 96  # Beyond that, torch's products of whole blocks are faster.
_LARGEST_HEAD, _KEY_MULTIPLE = 128, 8


def suits_short_attention(own: Tensor, keys: int) -> bool:
    """Whether the kernels take these [rows, any, heads, size], whose queries see so many keys."""
    if not own.is_cpu or own.dtype != torch.float32 or torch.compiler.is_compiling():
        return False
    size = own.shape[-1]
    fits = keys <= _MOST_KEYS and size % 16 == 0 and size <= _LARGEST_HEAD
    return fits and load_kernels() is not None


class ShortAttention:
    """Attention within `blocks`, with a row of keys and of the additive `mask` for each query.

    `slots` has each row's place among the blocks' queries, and `shape` is [blocks, heads, Q, K].
    """

    def __init__(
        self, blocks: Blocks, slots: Tensor | None, mask: Tensor | None, shape: tuple[int, ...]
    ) -> None:
        count, _, queries, length = shape
        keys = torch.arange(count * length) if blocks.keys is None else blocks.keys
        key_rows = keys.view(count, 1, length).expand(-1, queries, -1).flatten(0, 1)
        mask = (torch.zeros(()) if mask is None else mask).expand(shape).transpose(1, 2)
        padding = (0, -length % _KEY_MULTIPLE)
        self.key_rows = F.pad(take(key_rows, slots), padding).contiguous()
        self.mask = F.pad(take(mask.flatten(0, 1), slots), padding, value=-torch.inf).contiguous()
        self.rows_read = int(keys.max()) + 1

    def __call__(self, own: Tensor, source: Tensor | None, scale: float) -> Tensor:
        """[rows, 3 or 1, heads, size] and [its rows, 2, heads, size] -> [rows, heads * size]"""
        if len(own if source is None else source) < self.rows_read:
            raise ValueError("the blocks name more keys than there are")
        source = None if source is None else source.contiguous()
        return _Attend.apply(own.contiguous(), source, self.mask, self.key_rows, scale)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, source: Tensor | None, *rest: Any) -> Tensor:
        mask, key_rows, ctx.scale = rest
        inputs = (own, source, mask, key_rows, torch.empty_like(mask))
        outputs = own.new_empty(len(own), own[0, 0].numel())
        required_kernels().call("attend_short", _to_c(inputs, ctx.scale), outputs.data_ptr(), None)
        ctx.save_for_backward(*inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        own, source, mask, *_ = inputs = ctx.saved_tensors
        for_own, for_mask = torch.zeros_like(own), torch.empty_like(mask)
        for_source = None if source is None else torch.zeros_like(source)
        gradient = gradient.contiguous()
        given = address(gradient, len(own), own[0, 0].numel())
        places = structures.Gradients(given, *_parts(for_own, for_source), for_mask.data_ptr())
        required_kernels().call("attend_short", _to_c(inputs, ctx.scale), None, places)
        return for_own, for_source, for_mask, None, None


def _parts(own: Tensor, source: Tensor | None) -> list[int]:
    """Return the addresses of the first query, the first key and the first value."""
    stored = own if source is None else source
    first = address(stored, len(stored), 3 if source is None else 2, *own.shape[2:])
    width = own[0, 0].nbytes
    keys = first + width if source is None else first
    return [address(own, *own.shape), keys, keys + width]


def _to_c(inputs: tuple[Any, ...], scale: float) -> structures.ShortAttention:
    own, source, mask, key_rows, weights = inputs
    (rows, _, heads, size), length = own.shape, key_rows.shape[1]
    return structures.ShortAttention(
        *(rows, heads, size, length),
        *(own[0].numel(), (own if source is None else source)[0].numel()),
        *_parts(own, source),
        address(key_rows, rows, length, dtype=torch.int64),
        *(address(each, rows, heads, length) for each in (mask, weights)),
        scale,
    )
