"""The layers of every encoder and decoder, over packed tokens.

They are a view of a stock model's modules, found through its architecture's table. A view is
cheap to make and owns no weight, so the model's parameters and state dict stay what they were.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_ext.engine.architectures.table import (
    Architecture,
    AttentionTable,
    FeedForwardTable,
    find,
)
from fairseq_ext.engine.attention import Attention, dropout_mask, with_dropout
from fairseq_ext.engine.linear import Projection, Slot, is_autocasting, round_up_rows
from fairseq_ext.engine.packing import Blocks, Packing
from fairseq_ext.engine.sparse_relu import Active, contract_active

Observer = Callable[[Tensor], None]  # It sees each layer's output, and must not keep it.


@dataclass(frozen=True)
class Source:
    """What a decoder attends to."""

    states: Tensor  # [source tokens, width]
    blocks: Blocks


@dataclass(frozen=True)
class _Pass:
    """What the layers of one pass share."""

    attention: Attention
    source: Tensor | None = None
    source_attention: Attention | None = None


class AttentionBlock:
    def __init__(self, layer: nn.Module, table: AttentionTable, *, reads_source: bool) -> None:
        query, *key_and_value = (find(layer, path) for path in table.inputs)
        self.inputs: Any = Projection(query) if reads_source else Projection(query, *key_and_value)
        self.source_inputs: Any = Projection(*key_and_value) if reads_source else None
        self.output: Any = Projection(find(layer, table.output))
        self.size: int = find(layer, table.head_size)
        self.scale = self.size**-0.5 if table.is_scaled else 1.0
        self.rate = dropout_rate(layer, table.weight_dropout)

    def __call__(self, states: Tensor, shared: _Pass) -> Tensor:
        if shared.source_attention and self.source_inputs:
            query = self._by_head(self.inputs(states), 1)
            source = self._by_head(self.source_inputs(shared.source), 2)
            return self.output(shared.source_attention(query, source, self.scale, self.rate))
        own = self._by_head(self.inputs(states), 3)
        return self.output(shared.attention(own, None, self.scale, self.rate))

    def _by_head(self, projected: Tensor, parts: int) -> Tensor:
        return projected.view(len(projected), parts, -1, self.size)


class FeedForward:
    def __init__(self, layer: nn.Module, table: FeedForwardTable) -> None:
        expand = [part for path in table.expand if (part := find(layer, path)) is not None]
        self.expand: Any = Projection(*expand)
        self.contract: Any = Projection(find(layer, table.contract))
        self.activation, self.is_gated = find(layer, table.activation), len(expand) > 1
        self.rate = dropout_rate(layer, table.feature_dropout)
        self.is_relu = isinstance(self.activation, nn.ReLU) and not self.is_gated
        self._is_plain = self.expand.is_plain and self.contract.is_plain

    def __call__(self, states: Tensor, shared: _Pass) -> Tensor:
        features = self.expand(states)
        if self._may_be_sparse() and (active := Active.of(features.float())):
            return contract_active(states, active, self.expand, self.contract)
        if self.is_gated:
            features, gate = features.chunk(2, dim=1)
            features = self.activation(features) * gate
        else:
            in_place = self.is_relu and self._is_plain
            features = features.relu_() if in_place else self.activation(features)
        return self.contract(with_dropout(features, self.rate))

    def _may_be_sparse(self) -> bool:
        """Not with adapters, dropout or a second layer of a lower precision."""
        if not (self.is_relu and self._is_plain) or self.rate or is_autocasting():
            return False
        return self.contract.weight.is_cpu and self.contract.weight.dtype == torch.float32


@dataclass
class Sublayer:
    """Attention or a feed-forward block, with its residual connection and its norm."""

    body: Any
    norm: nn.Module
    normalizes_first: bool
    rate: float

    def __call__(self, states: Tensor, shared: _Pass) -> Tensor:
        inputs = normalize(self.norm, states) if self.normalizes_first else states
        update = self.body(inputs, shared)
        if self.rate and update.is_cpu:  # One pass over memory less.
            states = torch.addcmul(states, update, dropout_mask(update, self.rate))
        else:
            states = states + with_dropout(update, self.rate)
        return states if self.normalizes_first else normalize(self.norm, states)


class Layer:
    def __init__(self, stock: Any, architecture: Architecture) -> None:
        def sublayer(body: object, table: AttentionTable | FeedForwardTable) -> Sublayer:
            rate = dropout_rate(stock, table.output_dropout)
            return Sublayer(body, find(stock, table.norm), architecture.normalizes_first, rate)

        table = architecture.attention
        self.sublayers = [sublayer(AttentionBlock(stock, table, reads_source=False), table)]
        if (cross := architecture.source_attention) and find(stock, cross.output):
            self.sublayers.append(sublayer(AttentionBlock(stock, cross, reads_source=True), cross))
        feed_forward = architecture.feed_forward
        self.sublayers.append(sublayer(FeedForward(stock, feed_forward), feed_forward))
        recomputes = stock.training and getattr(stock, "gradient_checkpointing", False)
        self.checkpoint = stock._gradient_checkpointing_func if recomputes else None

    def __call__(self, states: Tensor, shared: _Pass) -> Tensor:
        for sublayer in self.sublayers:
            states = sublayer(states, shared)
        return states


class Stack:
    """The layers of an encoder or a decoder, with the modules and dropout rates that it has now."""

    def __init__(self, stock: nn.Module, architecture: Architecture) -> None:
        self.layers = [Layer(each, architecture) for each in find(stock, architecture.layers)]

    @property
    def dtype(self) -> torch.dtype:
        """That of its products."""
        first = self.layers[0].sublayers[0].body.inputs
        is_stock = isinstance(first, Projection)
        return (next(first.parts[0].parameters()) if is_stock else first.weight).dtype

    def __call__(
        self,
        states: Tensor,
        packing: Packing | Blocks,
        *,
        bias: Tensor | None = None,
        source: Source | None = None,
        observe: Observer | None = None,
    ) -> Tensor:
        """[tokens, width] in and out. The residual stream keeps the precision of `states`."""
        blocks = packing.blocks().to(states.device) if isinstance(packing, Packing) else packing
        tokens = len(states)
        if blocks.slots is not None:
            states = round_up_rows(states, self.dtype)
        shared = _Pass(Attention(blocks, len(states), bias))
        if source is not None:
            source_states = round_up_rows(source.states, self.dtype)
            shared = _Pass(shared.attention, source_states, Attention(source.blocks, len(states)))
        for layer in self.layers:
            run = partial(layer, shared=shared)
            states = layer.checkpoint(run, states) if layer.checkpoint else run(states)
            if observe:
                observe(states[:tokens])
        return states[:tokens] if len(states) > tokens else states

    def slots(self) -> Iterator[Slot]:
        """Its linear layers, to be replaced for scoring. It transposes some weights in memory."""
        for body in (sublayer.body for layer in self.layers for sublayer in layer.sublayers):
            if isinstance(body, FeedForward) and body.is_relu:
                weight = body.contract.weight  # The sparse product reads it feature by feature.
                weight.data = weight.data.T.contiguous().T
            for name, value in list(vars(body).items()):
                if isinstance(value, Projection) and value.is_plain:  # An adapter would be lost.
                    yield Slot(body, name)


def normalize(norm: Any, states: Tensor) -> Tensor:
    """Apply a stock norm in the precision of `states`, which need not be that of its weights."""
    dtype, width = states.dtype, states.shape[1:]
    if hasattr(norm, "variance_epsilon"):  # T5's own is slower than torch's.
        return F.rms_norm(states, width, norm.weight.to(dtype), norm.variance_epsilon)
    if isinstance(norm, nn.LayerNorm) and norm.weight.dtype != dtype:
        return F.layer_norm(states, width, norm.weight.to(dtype), norm.bias.to(dtype), norm.eps)
    return norm(states)


def dropout_rate(module: nn.Module, path: str | None) -> float:
    """The rate of the dropout at `path`, which is 0 outside training."""
    dropout = find(module, path)
    if isinstance(dropout, nn.Dropout):
        return dropout.p if dropout.training else 0.0
    return dropout if dropout and module.training else 0.0
