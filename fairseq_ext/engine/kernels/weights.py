"""Weights as the kernels read them. They are only tensors, so they can be stored as they are."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.engine.batching import round_up
from fairseq_ext.engine.kernels import structures
from fairseq_ext.engine.kernels.structures import address
from fairseq_ext.engine.norm import Norm

INT8, BF16, FP32, BY_FEATURE = range(4)
_FORMATS = {torch.int8: INT8, torch.bfloat16: BF16, torch.float32: FP32}
_BYTES = {INT8: 1, BF16: 2, FP32: 4}
_PANEL, _COLUMNS, _FEATURE_COLUMNS, _PAIRS = 16, 64, 128, 32
# Plain AVX2 adds the products of a run of int32s in 16 bits, one sum for each half of an int32.
# The weights of such a sum may have this norm. c/linear.h says why.
RUN, RUN_NORM = 16, 178
ACTIVATIONS = (F.relu, F.gelu, lambda x: F.gelu(x, approximate="tanh"), F.silu)


@dataclass(frozen=True)
class Linear:
    """A linear layer with its weights in the order in which the products read them."""

    format: int
    inputs: int
    outputs: int
    weights: Tensor
    bias: Tensor
    # Only in int8.
    scales: Tensor | None = None
    smoothing: Tensor | None = None
    corrections: Tensor | None = None  # They take the inputs' zero point of 128 out of the sums.

    @classmethod
    def dense(
        cls,
        weight: Tensor,
        bias: Tensor | None,
        scales: Tensor | None = None,
        smoothing: Tensor | None = None,
        in_16_bits: bool = False,
    ) -> "Linear":
        """Pack a dense `weight` of shape [outputs, inputs] for the kernels.

        In int8 it has `scales`, and its inputs `smoothing`. `in_16_bits` is for a build that adds
        its products in 16 bits.
        """
        outputs, inputs = weight.shape
        padding = (0, -inputs % (64 // weight.element_size()), 0, -outputs % _COLUMNS)
        rows = F.pad(weight.detach(), padding).contiguous().view(torch.int32)
        panels = rows.unflatten(0, (-1, _PANEL)).mT.contiguous()
        parts = (_FORMATS[weight.dtype], inputs, outputs, panels, _padded(bias, len(rows)))
        if scales is None:
            return cls(*parts)
        if in_16_bits:
            by_half = panels.view(torch.int8).view(len(panels), -1, RUN, 2 * _PANEL, 2)
            corrections = (-128 * by_half.sum(2, dtype=torch.int32).sum(3)).to(torch.int16)
        else:
            corrections = -128 * rows.view(torch.int8).sum(1, dtype=torch.int32)
        return cls(*parts, _padded(scales, len(rows)), smoothing, corrections)

    @classmethod
    def by_feature(cls, weight: Tensor, bias: Tensor | None) -> "Linear":
        """Pack a layer whose inputs are mostly 0. They stay in float32, and weights are bf16."""
        outputs, inputs = weight.shape
        padded = F.pad(weight.detach().T.bfloat16(), (0, -outputs % _FEATURE_COLUMNS))
        pairs = padded.unflatten(1, (-1, 2, _PAIRS)).permute(1, 0, 3, 2)
        return cls(BY_FEATURE, inputs, outputs, pairs.contiguous(), _padded(bias, padded.shape[1]))

    def int8_weight(self) -> Tensor:
        """Unpack the int8 weights into the shape [outputs, inputs]."""
        rows = self.weights.mT.flatten(0, 1).contiguous().view(torch.int8)
        return rows[: self.outputs, : self.inputs]

    def to_c(self, in_16_bits: bool) -> structures.Linear:
        inputs = self.inputs
        if self.format == BY_FEATURE:
            columns, int32s = round_up(self.outputs, _FEATURE_COLUMNS), 2 * inputs
            shape = (columns // (2 * _PAIRS), inputs, _PAIRS, 2)
            weights = address(self.weights, *shape, dtype=torch.bfloat16)
        else:
            columns = round_up(self.outputs, _COLUMNS)
            int32s = round_up(inputs * _BYTES[self.format], 64) // 4
            weights = address(self.weights, columns // _PANEL, int32s, _PANEL, dtype=torch.int32)
        sizes = (self.format, inputs, self.outputs, int32s)
        layer = structures.Linear(*sizes, weights, address(self.bias, columns))
        if self.format == INT8:
            layer.scales = address(self.scales, columns)
            layer.smoothing = address(self.smoothing, 2, inputs)
            if in_16_bits:
                runs = (columns // _PANEL, int32s // RUN, 2 * _PANEL)
                layer.corrections = address(self.corrections, *runs, dtype=torch.int16)
            else:
                layer.corrections = address(self.corrections, columns, dtype=torch.int32)
        return layer


@dataclass(frozen=True, eq=False)
class PackedLinear:
    """A `FusedLinear` for the kernels. Its norms are in float32, and have a bias."""

    first: Linear
    before: Norm | None = None
    activation: int = 0  # Its place in `ACTIVATIONS`.
    second: Linear | None = None
    after: Norm | None = None

    @property
    def outputs(self) -> int:
        return (self.second or self.first).outputs

    def tensors(self) -> list[Tensor]:
        parts = filter(None, (self.first, self.second, self.before, self.after))
        return [each for part in parts for each in vars(part).values() if isinstance(each, Tensor)]

    def to_c(self, in_16_bits: bool) -> structures.FusedLinear:
        """Return the layer's C structure, which points into its `tensors`."""
        fused = structures.FusedLinear(
            first=self.first.to_c(in_16_bits), activation=self.activation
        )
        if self.second:
            if self.first.outputs not in (self.second.inputs, 2 * self.second.inputs):
                raise ValueError("the second layer does not fit the first one's outputs")
            fused.second = self.second.to_c(in_16_bits)
        if self.before:
            fused.before = _norm_to_c(self.before, self.first.inputs)
        if self.after:
            fused.after = _norm_to_c(self.after, self.outputs)
        return fused


def packed_norm(norm: Norm) -> Norm:
    """Return a copy of a norm in float32, with a bias."""
    weight = norm.weight.detach().to(torch.float32, copy=True)
    return Norm(weight, _padded(norm.bias, len(weight)), norm.epsilon, norm.centres)


def activation_number(function: Any) -> int | None:
    """Return an activation's index in `ACTIVATIONS`, or None if the kernels lack it.

    It is known by its values, since transformers has several classes for each.
    """
    inputs = torch.linspace(-20, 20, 401)
    matches = (torch.allclose(function(inputs.clone()), f(inputs), atol=1e-5) for f in ACTIVATIONS)
    return next((number for number, is_same in enumerate(matches) if is_same), None)


def _norm_to_c(norm: Norm, width: int) -> structures.Norm:
    vectors = (address(norm.weight, width), address(norm.bias, width))
    return structures.Norm(*vectors, norm.epsilon, norm.centres)


def _padded(vector: Tensor | None, length: int) -> Tensor:
    if vector is None:
        return torch.zeros(length, dtype=torch.float32, device="cpu")
    return F.pad(vector.detach().float(), (0, length - len(vector)))
