"""The C kernels as a backend, and how torch's operations are packed for them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.engine.attention import DistanceBias
from fairseq_ext.engine.int8.linear import Int8Linear
from fairseq_ext.engine.kernels.attention import KernelAttention
from fairseq_ext.engine.kernels.library import load_kernels, required_kernels
from fairseq_ext.engine.kernels.weights import (
    Linear,
    PackedLinear,
    activation_number,
    packed_norm,
)
from fairseq_ext.engine.linear import Product, Projection
from fairseq_ext.engine.norm import Norm
from fairseq_ext.engine.packing import Blocks, Layout
from fairseq_ext.engine.torch_backend import FusedLinear


class KernelBackend:
    """A `Backend` for `PackedLinear`s. Its states are in float32, and it updates them in place."""

    def __init__(self) -> None:
        self.kernels = required_kernels()
        self.linear = self.kernels.linear

    def begin(
        self, states: Tensor, layout: Layout | Blocks, bias: DistanceBias | None
    ) -> tuple[Tensor, KernelAttention]:
        states = states.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        assert not isinstance(layout, Blocks)
        return states, KernelAttention(self.kernels, layout, bias)

    def attention(self, states: Tensor, layout: Layout) -> KernelAttention:
        return KernelAttention(self.kernels, layout, None)

    def padded(self, rows: Tensor) -> Tensor:
        return rows


def suits_kernels(fused: FusedLinear) -> bool:
    """Whether the kernels can run a fused linear layer.

    They cannot with an adapter, off the CPU, or with a norm or an activation that they lack.
    """
    layers = [layer for layer in (fused.first, fused.second) if layer is not None]
    if any(isinstance(layer, Projection) and not layer.is_plain for layer in layers):
        return False
    if not all(norm is None or isinstance(norm, Norm) for norm in (fused.before, fused.after)):
        return False
    has_activation = fused.second is None or activation_number(fused.activation) is not None
    return has_activation and all(layer.weight.is_cpu for layer in layers)


def packed(fused: FusedLinear) -> PackedLinear:
    """Pack a fused linear layer for the kernels, in the precision that its parts have."""
    first, second = packed_layer(fused.first), fused.second
    before, after = (
        packed_norm(norm) if isinstance(norm, Norm) else None
        for norm in (fused.before, fused.after)
    )
    if second is None:
        return PackedLinear(first, before, after=after)
    # The search for a precision leaves a layer as it is if only the sparse product has read it.
    is_left = isinstance(second, Projection) and not isinstance(fused.first, Projection)
    if fused.is_relu and is_left and second.weight.dtype == torch.float32:
        second = Linear.by_feature(second.weight, second.bias)
    else:
        second = packed_layer(second)
    return PackedLinear(first, before, activation_number(fused.activation) or 0, second, after)


def packed_layer(layer: Any) -> Linear:
    """Pack any of the engine's linear layers for the kernels, in the precision that it has."""
    if isinstance(layer, Int8Linear):
        return layer.packed.first
    is_bf16 = layer.weight.dtype == torch.bfloat16 and required_kernels().has_bf16
    return Linear.dense(layer.weight if is_bf16 else layer.weight.float(), layer.bias)


def in_bf16(layer: Product) -> Callable[[Tensor], Tensor]:
    """Return a layer that multiplies in bf16 if the kernels can, with float32 in and out."""
    kernels = load_kernels()
    if not (kernels and kernels.has_bf16 and layer.weight.is_cpu):
        return layer
    return partial(kernels.linear, PackedLinear(Linear.dense(layer.weight.bfloat16(), layer.bias)))
