"""torch as a backend: for training, for GPUs, and for CPUs without our kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ext.engine.attention import Attention, DistanceBias, dropout_mask, with_dropout
from fairseq_ext.engine.linear import Projection, Slot, is_autocasting, round_up_rows
from fairseq_ext.engine.norm import Normalize
from fairseq_ext.engine.packing import Blocks, Layout
from fairseq_ext.engine.sparse_relu import contract_active, find_active


@dataclass(eq=False)
class FusedLinear:
    """A norm, one or two linear layers, a residual connection and a norm. Only `first` is needed.

    The layers are `Projection`s, or what a lower precision has put in their place.
    """

    first: Any
    before: Normalize | None = None
    activation: Callable[[Tensor], Tensor] = nn.Identity()
    is_gated: bool = False  # Whether the second half of the first layer's outputs is a gate.
    feature_dropout: float = 0.0
    second: Any = None
    dropout: float = 0.0
    after: Normalize | None = None

    @property
    def is_relu(self) -> bool:
        activation = self.activation
        is_relu = isinstance(activation, nn.ReLU) or activation is nn.functional.relu
        return is_relu and not self.is_gated

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the first product."""
        is_stock = isinstance(self.first, Projection)
        return (next(self.first.parts[0].parameters()) if is_stock else self.first.weight).dtype

    def slots(self) -> Iterator[Slot]:
        """Yield the linear layers to replace for scoring, and transpose some weights in memory."""
        if self.is_relu:
            weight = self.second.weight  # The sparse product reads it feature by feature.
            weight.data = weight.data.T.contiguous().T
        for name in ("first", "second"):
            layer = getattr(self, name)
            if isinstance(layer, Projection) and layer.is_plain:  # An adapter would be lost.
                yield Slot(self, name)


class TorchBackend:
    """A `Backend` for `FusedLinear`s. `dtype` is that of their products."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def begin(
        self, states: Tensor, layout: Layout | Blocks, bias: DistanceBias | None
    ) -> tuple[Tensor, Attention]:
        blocks = layout if isinstance(layout, Blocks) else layout.blocks().to(states.device)
        if blocks.slots is not None:
            states = self.padded(states)
        return states, Attention(blocks, len(states), bias)

    def attention(self, states: Tensor, layout: Layout) -> Attention:
        return Attention(layout.blocks().to(states.device), len(states))

    def padded(self, rows: Tensor) -> Tensor:
        return round_up_rows(rows, self.dtype)

    def linear(self, fused: FusedLinear, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        if fused.before:
            inputs = fused.before(inputs)
        outputs = fused.first(inputs) if fused.second is None else _feed_forward(fused, inputs)
        if residual is not None and fused.dropout and outputs.is_cpu:  # One pass over memory less.
            outputs = torch.addcmul(residual, outputs, dropout_mask(outputs, fused.dropout))
        elif residual is not None:
            outputs = residual + with_dropout(outputs, fused.dropout)
        return fused.after(outputs) if fused.after else outputs


def _feed_forward(fused: FusedLinear, inputs: Tensor) -> Tensor:
    expand, contract = fused.first, fused.second
    features = expand(inputs)
    are_plain = all(x.is_plain for x in (expand, contract) if isinstance(x, Projection))
    may_be_sparse = are_plain and _may_be_sparse(fused, features)
    if may_be_sparse and (active := find_active(features.float(), inputs.shape[1])):
        return contract_active(inputs, active, expand, contract)
    if fused.is_gated:
        features, gate = features.chunk(2, dim=1)
        features = fused.activation(features) * gate
    else:
        features = features.relu_() if fused.is_relu and are_plain else fused.activation(features)
    return contract(with_dropout(features, fused.feature_dropout))


def _may_be_sparse(fused: FusedLinear, features: Tensor) -> bool:
    """Whether a block is a ReLU's on a CPU, without dropout and with a float32 second layer."""
    if not (fused.is_relu and features.is_cpu) or fused.feature_dropout or is_autocasting():
        return False
    return fused.second.weight.dtype == torch.float32
