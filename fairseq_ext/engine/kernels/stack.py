"""A stack of layers on the kernels. It holds only tensors, so it can be stored as it is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.int8.linear import Int8Linear
from fairseq_ext.engine.kernels.library import load_kernels, required_kernels
from fairseq_ext.engine.kernels.steps import Attention, Linear, Norm, Step, activation_number
from fairseq_ext.engine.layers import FeedForward, Observer, Stack, Sublayer
from fairseq_ext.engine.linear import Product, Projection
from fairseq_ext.engine.packing import Packing


@dataclass(frozen=True)
class CompiledAttention:
    inputs: Step
    source_inputs: Step | None
    output: Step
    size: int
    scale: float


@dataclass(frozen=True)
class CompiledLayer:
    attentions: list[CompiledAttention]
    feed_forward: Step


@dataclass(frozen=True)
class EncodedSources:
    """What a decoder attends to."""

    states: Tensor  # [source tokens, width]
    packing: Packing
    owners: np.ndarray  # [trees], the source of each


@dataclass(frozen=True)
class DistanceBias:
    """It is added to the logits of self-attention."""

    table: Tensor  # [heads, 2 * reach + 1], by the key's position less the query's
    positions: Tensor  # [tokens], none above the reach


@dataclass(frozen=True)
class CompiledStack:
    layers: list[CompiledLayer]
    dtype = torch.float32  # Of its states.

    @classmethod
    def of(cls, stack: Stack) -> "CompiledStack | None":
        """None for a stack in float32, or if the kernels are absent or lack a part of it."""
        kernels = load_kernels()
        formats = [torch.int8, torch.bfloat16] if kernels and kernels.has_bf16 else [torch.int8]
        sublayers = [sublayer for layer in stack.layers for sublayer in layer.sublayers]
        if not (kernels and stack.dtype in formats and all(map(_suits_kernels, sublayers))):
            return None
        parts = (layer.sublayers for layer in stack.layers)
        return cls([CompiledLayer([*map(_attention, p[:-1])], _feed_forward(p[-1])) for p in parts])

    def __call__(
        self,
        states: Tensor,
        packing: Packing,
        *,
        bias: DistanceBias | None = None,
        source: EncodedSources | None = None,
        observe: Observer | None = None,
    ) -> Tensor:
        """[tokens, width] in and out."""
        states = states.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        shared = _Pass(packing, bias, source)
        for layer in self.layers:
            for attention in layer.attentions:
                shared.attend(attention, states)
            shared.kernels.run(layer.feed_forward, states, states)
            if observe:
                observe(states)
        return states


class _Pass:
    """What the layers of one pass share: which tokens see which, and room for their results."""

    def __init__(
        self, packing: Packing, bias: DistanceBias | None, source: EncodedSources | None
    ) -> None:
        self.kernels, self.source = required_kernels(), source
        self._room: dict[tuple[str, int], Tensor] = {}
        parents, last_descendants = (torch.from_numpy(each).long() for each in packing.family)
        self._self_attention = partial(
            Attention, parents=parents, last_descendants=last_descendants
        )
        if bias:
            reach = bias.table.shape[1] // 2
            self._self_attention = partial(
                self._self_attention, positions=bias.positions, bias=bias.table, reach=reach
            )
        self._groups = self._group_queries(packing, packing.starts, packing.stems)
        self._most_keys = int(packing.lengths.max())
        if source:
            starts, lengths = source.packing.starts, source.packing.lengths
            own = (starts[source.owners], lengths[source.owners])
            self._source_groups = self._group_queries(packing, *own)
            self._most_keys = max(self._most_keys, int(lengths.max()))

    def attend(self, layer: CompiledAttention, states: Tensor) -> None:
        """It updates `states` in place."""
        width, projected = layer.output.first.inputs, self._project("own", layer.inputs, states)
        if layer.source_inputs and self.source:
            from_source = self._project("source", layer.source_inputs, self.source.states)
            queries, (keys, values) = projected, from_source.chunk(2, 1)
            make, groups = partial(Attention), self._source_groups
        else:
            queries, keys, values = projected.chunk(3, 1)
            make, groups = self._self_attention, self._groups
        shape = (queries.stride(0), keys.stride(0), width // layer.size, layer.size)
        attention = make(queries, keys, values, *shape, layer.scale)
        context = self._reuse("context", len(states), width)
        self.kernels.attend(attention, groups, self._most_keys, context)
        self.kernels.run(layer.output, context, states)

    def _project(self, name: str, step: Step, inputs: Tensor) -> Tensor:
        return self.kernels.run(step, inputs, self._reuse(name, len(inputs), step.outputs))

    def _reuse(self, name: str, rows: int, width: int) -> Tensor:
        """New memory of this size would come from the system, a page at a time."""
        if (name, width) not in self._room:
            self._room[name, width] = torch.empty(rows, width, dtype=torch.float32, device="cpu")
        return self._room[name, width]

    def _group_queries(self, packing: Packing, starts: np.ndarray, lengths: np.ndarray) -> Tensor:
        """A vector's worth of each sequence at a time, with the run of keys that all of it sees."""
        lanes = self.kernels.lanes
        firsts = np.flatnonzero(packing.offsets % lanes == 0)
        owners = packing.owners[firsts]
        counts = np.minimum(lanes, (packing.starts + packing.lengths)[owners] - firsts)
        return torch.from_numpy(
            np.stack([firsts, counts, starts[owners], lengths[owners]], 1)
        ).long()


def packed(layer: Any) -> Linear:
    """Any of the engine's linear layers, in the precision that it has."""
    if isinstance(layer, Int8Linear):
        return layer.packed
    is_bf16 = layer.weight.dtype == torch.bfloat16 and required_kernels().has_bf16
    return Linear.dense(layer.weight if is_bf16 else layer.weight.float(), layer.bias)


def in_bf16(layer: Product) -> Callable[[Tensor], Tensor]:
    """The same layer with float32 in and out, multiplying in bf16 if the kernels can."""
    kernels = load_kernels()
    if not (kernels and kernels.has_bf16 and layer.weight.is_cpu):
        return layer
    return partial(kernels.run, Step(first=Linear.dense(layer.weight.bfloat16(), layer.bias)))


def _suits_kernels(sublayer: Sublayer) -> bool:
    body, weight = sublayer.body, getattr(sublayer.norm, "weight", None)
    stock = (each for each in vars(body).values() if isinstance(each, Projection))
    if weight is None or not weight.is_cpu or not all(each.is_plain for each in stock):
        return False
    if isinstance(body, FeedForward):
        return activation_number(body.activation) is not None
    return body.size % 16 == 0


def _norms(sublayer: Sublayer) -> tuple[Norm, Norm]:
    """The one before it, and the one after it."""
    norm = Norm.of(sublayer.norm)
    return (norm, Norm()) if sublayer.normalizes_first else (Norm(), norm)


def _attention(sublayer: Sublayer) -> CompiledAttention:
    body, (before, after) = sublayer.body, _norms(sublayer)
    return CompiledAttention(
        Step(before=before, first=packed(body.inputs)),
        body.source_inputs and Step(first=packed(body.source_inputs)),
        Step(first=packed(body.output), adds=True, after=after),
        body.size,
        float(body.scale),
    )


def _feed_forward(sublayer: Sublayer) -> Step:
    body, (before, after) = sublayer.body, _norms(sublayer)
    contract = body.contract
    # The search for a precision leaves a layer as it is if only the sparse product has read it.
    is_sparse = body.is_relu and isinstance(contract, Projection)
    is_sparse = is_sparse and contract.weight.dtype == torch.float32
    return Step(
        before=before,
        first=packed(body.expand),
        activation=activation_number(body.activation) or 0,
        second=Linear.by_feature(contract.weight, contract.bias) if is_sparse else packed(contract),
        adds=True,
        after=after,
    )
