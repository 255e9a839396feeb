"""Layers as the kernels read them. Each class has a structure of the same fields in c/."""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

INT8, BF16, FP32, BY_FEATURE = range(4)
_FORMATS = {torch.int8: INT8, torch.bfloat16: BF16, torch.float32: FP32}
_PANEL, _COLUMNS, _FEATURE_COLUMNS = 16, 64, 128
ACTIVATIONS = (F.relu, F.gelu, lambda x: F.gelu(x, approximate="tanh"), F.silu)


@dataclass(frozen=True)
class Linear:
    """A linear layer with its weights in the order in which the products read them."""

    format: int = INT8
    inputs: int = 0
    outputs: int = 0
    words: int = 0  # Of 32 bits, in a row of inputs.
    weights: Tensor | None = None
    bias: Tensor | None = None
    scales: Tensor | None = None
    smoothing: Tensor | None = None
    zero_sums: Tensor | None = None

    @classmethod
    def dense(
        cls,
        weight: Tensor,
        bias: Tensor | None,
        scales: Tensor | None = None,
        smoothing: Tensor | None = None,
    ) -> "Linear":
        """`weight` is [outputs, inputs]. In int8 it has `scales`, and its inputs `smoothing`."""
        outputs, inputs = weight.shape
        padding = (0, -inputs % (64 // weight.element_size()), 0, -outputs % _COLUMNS)
        words = F.pad(weight.detach(), padding).contiguous().view(torch.int32)
        panels = words.unflatten(0, (-1, _PANEL)).mT.contiguous()
        sizes = (_FORMATS[weight.dtype], inputs, outputs, words.shape[1])
        if scales is None:
            return cls(*sizes, panels, _padded(bias, len(words)))
        zero_sums = 128 * words.view(torch.int8).sum(1, dtype=torch.int32)
        vectors = (_padded(bias, len(words)), _padded(scales, len(words)))
        return cls(*sizes, panels, *vectors, smoothing, zero_sums)

    @classmethod
    def by_feature(cls, weight: Tensor, bias: Tensor | None) -> "Linear":
        """For inputs that are mostly 0. They stay in float32, and the weights are in bf16."""
        outputs, inputs = weight.shape
        padded = F.pad(weight.detach().T.bfloat16(), (0, -outputs % _FEATURE_COLUMNS))
        pairs = padded.unflatten(1, (-1, 2, _FEATURE_COLUMNS // 2)).permute(1, 0, 3, 2)
        bias = _padded(bias, padded.shape[1])
        return cls(BY_FEATURE, inputs, outputs, 2 * inputs, pairs.contiguous(), bias)

    def int8_weight(self) -> Tensor:
        """[outputs, inputs]"""
        assert self.weights is not None and self.format == INT8
        rows = self.weights.mT.flatten(0, 1).contiguous().view(torch.int8)
        return rows[: self.outputs, : self.inputs]


@dataclass(frozen=True)
class Norm:
    """Without a weight it does nothing. T5's does not centre its input."""

    weight: Tensor | None = None
    bias: Tensor | None = None
    epsilon: float = 0.0
    centres: bool = True

    @classmethod
    def of(cls, stock: Any) -> "Norm":
        if stock is None:
            return cls()
        weight = stock.weight.detach().to(torch.float32, copy=True)
        bias = _padded(getattr(stock, "bias", None), len(weight))
        if hasattr(stock, "variance_epsilon"):
            return cls(weight, bias, float(stock.variance_epsilon), centres=False)
        return cls(weight, bias, float(stock.eps))

    def __call__(self, states: Tensor) -> Tensor:
        if self.weight is None:
            return states
        if self.centres:
            return F.layer_norm(states, self.weight.shape, self.weight, self.bias, self.epsilon)
        return F.rms_norm(states, self.weight.shape, self.weight, self.epsilon)


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """What a block of rows goes through at once. If `second` has half as many inputs as `first`
    has outputs, the other half is a gate."""

    before: Norm = Norm()
    first: Linear
    activation: int = 0  # Its place in `ACTIVATIONS`.
    second: Linear = Linear()
    adds: bool = False  # Whether the result is added to the output, before the last norm.
    after: Norm = Norm()

    @property
    def outputs(self) -> int:
        return self.second.outputs or self.first.outputs


@dataclass(frozen=True)
class Attention:
    """The first three are views of [tokens, heads * size], with rows that are a stride apart."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    query_stride: int
    key_stride: int
    heads: int
    size: int
    scale: float
    # The rest is for self-attention.
    parents: Tensor | None = None
    last_descendants: Tensor | None = None
    positions: Tensor | None = None
    bias: Tensor | None = None
    reach: int = 0


def activation_number(function: Any) -> int | None:
    """It is known by its values, since transformers has several classes for each."""
    inputs = torch.linspace(-20, 20, 401)
    matches = (torch.allclose(function(inputs.clone()), f(inputs), atol=1e-5) for f in ACTIVATIONS)
    return next((number for number, is_same in enumerate(matches) if is_same), None)


def to_c(value: Any) -> Any:
    """A tensor becomes its address, so the caller has to keep it alive."""
    if isinstance(value, int):
        return ctypes.c_int64(value)
    if value is None or isinstance(value, Tensor):
        return ctypes.c_void_p(None if value is None else value.data_ptr())
    if isinstance(value, float):
        return ctypes.c_float(value)
    parts = [to_c(getattr(value, name)) for name in value.__dataclass_fields__]
    return _structure(*map(type, parts))(*parts)


@cache
def _structure(*types: Any) -> type[ctypes.Structure]:
    members = [(f"member{number}", each) for number, each in enumerate(types)]
    return type("Structure", (ctypes.Structure,), {"_fields_": members})


def _padded(vector: Tensor | None, length: int) -> Tensor:
    if vector is None:
        return torch.zeros(length, dtype=torch.float32, device="cpu")
    return F.pad(vector.detach().float(), (0, length - len(vector)))
