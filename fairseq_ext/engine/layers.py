"""The transformer's layers, for every encoder and decoder, precision and backend.

A layer calls two operations: a fused linear layer, and attention. `views.py` makes layers over a
stock model's weights, and `Stack.on_kernels` packs their operations for the C kernels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_ext.engine.attention import DistanceBias, Heads
from fairseq_ext.engine.kernels.backend import KernelBackend, packed, suits_kernels
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.engine.kernels.weights import PackedLinear
from fairseq_ext.engine.key_cache import KeyCache
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.packing import Blocks, Layout, ToSources
from fairseq_ext.engine.torch_backend import FusedLinear, TorchBackend

Observer = Callable[[Tensor], None]  # It sees each layer's output, and must not keep it.
Operation = FusedLinear | PackedLinear  # For torch, or for the kernels.
# It takes projected tokens, and stored keys and values or else None. See `Attention`.
Attend = Callable[[Tensor, Tensor | None, Heads], Tensor]


class Backend(Protocol):
    """What computes a layer's operations."""

    def begin(
        self, states: Tensor, layout: Layout | Blocks, bias: DistanceBias | None
    ) -> tuple[Tensor, Attend]:
        """Return the states in the backend's form, perhaps padded, and their self-attention."""

    def attention(self, states: Tensor, layout: Layout) -> Attend:
        """Attention from the states that `begin` gave to other tokens."""

    def padded(self, rows: Tensor) -> Tensor:
        """Add a few rows, if that makes a product faster."""

    @property
    def linear(self) -> Callable[[Any, Tensor, Tensor | None], Tensor]:
        """The function that runs an operation on inputs, and adds its outputs to a residual."""


@dataclass(frozen=True)
class Source:
    """What a decoder attends to. A search has the states' keys and values in its cache."""

    states: Tensor  # [source tokens, width]
    layout: ToSources


@dataclass(frozen=True)
class _Pass:
    """What the layers of one pass share."""

    backend: Backend
    attend: Attend
    source: Tensor | None
    attend_to_source: Attend | None
    cache: KeyCache | None


@dataclass(frozen=True)
class AttentionBlock:
    heads: Heads
    inputs: Operation  # It gives queries, and in self-attention keys and values too.
    output: Operation
    source_inputs: Operation | None = None  # It gives the source's keys and values.


@dataclass(frozen=True)
class Layer:
    attention: AttentionBlock
    source_attention: AttentionBlock | None
    feed_forward: Operation
    checkpoint: Callable[..., Tensor] | None = None  # It recomputes the layer for the gradient.

    def __call__(self, states: Tensor, shared: _Pass, number: int) -> Tensor:
        linear, cache, block = shared.backend.linear, shared.cache, self.attention
        projected = linear(block.inputs, states, None)
        stored = cache.store(number, projected) if cache else None
        states = linear(block.output, shared.attend(projected, stored, block.heads), states)

        if self.source_attention and shared.attend_to_source and shared.source is not None:
            block = self.source_attention
            keys = cache.source_keys[number] if cache else self.keys(shared.source, shared.backend)
            context = shared.attend_to_source(linear(block.inputs, states, None), keys, block.heads)
            states = linear(block.output, context, states)
        return linear(self.feed_forward, states, states)

    def keys(self, source: Tensor, backend: Backend) -> Tensor:
        """[source tokens, 2 * heads * size], the keys and values that a decoder's layer reads."""
        assert self.source_attention is not None
        return backend.linear(self.source_attention.source_inputs, source, None)

    @property
    def blocks(self) -> list[AttentionBlock]:
        return [block for block in (self.attention, self.source_attention) if block]

    def operations(self) -> list[Any]:
        parts = [x for b in self.blocks for x in (b.inputs, b.source_inputs, b.output) if x]
        return [*parts, self.feed_forward]

    def converted(self, convert: Callable[[Any], Operation]) -> "Layer":
        """Return a copy of the layer, with each operation converted."""

        def in_block(block: AttentionBlock) -> AttentionBlock:
            from_source = block.source_inputs and convert(block.source_inputs)
            own = (convert(block.inputs), convert(block.output))
            return AttentionBlock(block.heads, *own, from_source)

        to_source = self.source_attention and in_block(self.source_attention)
        return Layer(in_block(self.attention), to_source, convert(self.feed_forward))


@dataclass(frozen=True)
class Stack:
    """The layers of an encoder or a decoder."""

    layers: list[Layer]

    @property
    def is_on_kernels(self) -> bool:
        return isinstance(self.layers[0].feed_forward, PackedLinear)

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the products. On the kernels, inputs and outputs are in float32."""
        first = self.layers[0].attention.inputs
        return first.dtype if isinstance(first, FusedLinear) else torch.float32

    @property
    def backend(self) -> Backend:
        return KernelBackend() if self.is_on_kernels else TorchBackend(self.dtype)

    def __call__(
        self,
        states: Tensor,
        layout: Layout | Blocks,
        *,
        bias: DistanceBias | None = None,
        source: Source | None = None,
        cache: KeyCache | None = None,
        observe: Observer | None = None,
    ) -> Tensor:
        """[tokens, width] in and out. On torch, the residual stream keeps its precision."""
        tokens, backend = len(states), self.backend
        states, attend = backend.begin(states, layout, bias)
        shared = _Pass(backend, attend, None, None, cache)
        if source:
            encoded = source.states if cache else backend.padded(source.states)
            to_source = backend.attention(states, source.layout)
            shared = replace(shared, source=encoded, attend_to_source=to_source)
        for number, layer in enumerate(self.layers):
            run = partial(layer, shared=shared, number=number)
            states = layer.checkpoint(run, states) if layer.checkpoint else run(states)
            if observe:
                observe(states[:tokens])
        return states[:tokens] if len(states) > tokens else states

    def slots(self) -> Iterator[Slot]:
        """Yield the linear layers, in whose place a lower precision can be put."""
        for layer in self.layers:
            for operation in layer.operations():
                yield from operation.slots()

    def on_kernels(self, *, even_in_fp32: bool = False) -> "Stack | None":
        """Pack the layers for the kernels. Return None if those are absent or lack an operation.

        In float32, torch is faster for all but the few rows of a search.
        """
        kernels = load_kernels()
        if kernels is None:
            return None
        suits = {torch.int8: True, torch.bfloat16: kernels.has_bf16, torch.float32: even_in_fp32}
        sizes = (block.heads.size for layer in self.layers for block in layer.blocks)
        if not suits.get(self.dtype) or any(size % 16 for size in sizes):
            return None
        if not all(suits_kernels(each) for layer in self.layers for each in layer.operations()):
            return None
        return Stack([layer.converted(packed) for layer in self.layers])
