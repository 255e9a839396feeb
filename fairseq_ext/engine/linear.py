"""Linear layers in floating point, through the faster of torch's two CPU libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_ext.engine.kernels.matrices import multiplies_in_int8, product_in_int8

# Below this many multiplications, preparing oneDNN's kernel takes longer than it saves.
MIN_PRODUCTS = 2**22
# oneDNN keeps a kernel for each shape, so it gets only the few that `round_up_rows` makes.
ROW_MULTIPLE = 64
# With fewer, quantizing the weight takes longer than int8 saves.
_FEWEST_INT8_ROWS = 64

_in_int8 = ContextVar("in_int8", default=False)


@contextmanager
def int8_products(enabled: bool = True) -> Iterator[None]:
    """Let `linear` round the operands of large float32 products to int8, on a CPU with VNNI.

    That includes the products of their gradients. The weights and all results stay in float32.
    """
    token = _in_int8.set(enabled and multiplies_in_int8())
    try:
        yield
    finally:
        _in_int8.reset(token)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for [rows, in] -> [rows, out]."""
    if (
        inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and len(inputs) * weight.numel() >= MIN_PRODUCTS
        and not (is_autocasting() or torch.compiler.is_compiling())
    ):
        if _in_int8.get() and min(*inputs.shape, len(weight)) >= _FEWEST_INT8_ROWS:
            return _Linear.apply(inputs, weight, bias, product_in_int8)
        if len(inputs) % ROW_MULTIPLE == 0 and torch.backends.mkldnn.enabled and onednn_is_faster():
            return _Linear.apply(inputs, weight, bias, _product_by_onednn)
    return F.linear(inputs, weight, bias)


class Slot(NamedTuple):
    """The attribute that holds a linear layer, in whose place a lower precision can be put."""

    owner: object
    name: str


class Product(nn.Module):
    """A linear layer over given tensors. With `casts_back`, it fits into a float32 model."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, casts_back: bool = False) -> None:
        super().__init__()
        self.weight, self.bias, self.casts_back = weight, bias, casts_back

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = _in_round_shapes(inputs.to(self.weight.dtype), self.weight, self.bias)
        return outputs.to(inputs.dtype) if self.casts_back else outputs


class CastingProduct(nn.Module):
    """A float32 layer that multiplies in 16 bits. It casts its weight for each call and keeps no
    copy, since a GPU has more speed than memory to spare."""

    def __init__(self, layer: Any, dtype: torch.dtype, *, casts_back: bool) -> None:
        super().__init__()
        self.layer, self.dtype, self.casts_back = layer, dtype, casts_back

    @property
    def weight(self) -> Tensor:
        return weight_of(self.layer).to(self.dtype)

    @property
    def bias(self) -> Tensor | None:
        return None if self.layer.bias is None else self.layer.bias.to(self.dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = F.linear(inputs.to(self.dtype), self.weight, self.bias)
        return outputs.to(inputs.dtype) if self.casts_back else outputs


class Projection(nn.Module):
    """A model's own linear layers that read one input, computed side by side as one product."""

    def __init__(self, *parts: Any) -> None:
        super().__init__()
        self.parts = parts  # In a tuple they are no children, so they stay the model's alone.

    @property
    def weight(self) -> Tensor:
        return _joined([part.weight for part in self.parts])

    @property
    def bias(self) -> Tensor | None:
        return None if self.parts[0].bias is None else _joined([part.bias for part in self.parts])

    @property
    def is_plain(self) -> bool:
        return all(map(is_plain, self.parts))

    def forward(self, inputs: Tensor) -> Tensor:
        weight = getattr(self.parts[0], "weight", None)
        if isinstance(weight, Tensor) and weight.is_floating_point() and not is_autocasting():
            inputs = inputs.to(weight.dtype)
        if self.is_plain:
            return linear(inputs, self.weight, self.bias)
        return _joined([part(inputs) for part in self.parts], dim=1)


def is_plain(layer: Any) -> bool:
    """Whether a layer is only its weight and bias, which one with an adapter or a hook is not."""
    is_stock = type(layer) in (nn.Linear, _with_faster_product(nn.Linear))
    return is_stock and not (layer._forward_hooks or layer._forward_pre_hooks)


def is_autocasting() -> bool:
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


def linear_slots(model: nn.Module) -> list[Slot]:
    """The places of all the linear layers in a stock model."""
    modules = model.modules()
    return [Slot(m, name) for m in modules for name, each in m.named_children() if is_linear(each)]


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_transposed(module)


def is_transposed(module: object) -> bool:
    """Whether it is GPT-2's linear layer. Importing that class would take seconds."""
    return type(module).__name__ == "Conv1D"


def weight_of(layer: Any) -> Tensor:
    """[outputs, inputs]"""
    return layer.weight.T if is_transposed(layer) else layer.weight


def use_onednn(model: nn.Module) -> None:
    """Compute a stock model's linear layers through `linear`. Their weights stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear or is_transposed(module):
            kind: type = type(module)
            module.__class__ = _with_faster_product(kind)


@cache
def _with_faster_product(kind: type) -> type:
    def forward(self: Any, inputs: Tensor) -> Tensor:
        return _in_round_shapes(inputs, weight_of(self), self.bias)

    return type(kind.__name__, (kind,), {"forward": forward})


def round_up_rows(rows: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Add a few rows of zeros, if products in `dtype` are slow to start on a new shape.

    On a CPU, oneDNN compiles a product for each shape that it meets and keeps it. That takes
    milliseconds, and over an epoch gigabytes. `dtype` is by default that of the rows.
    """
    extra = -len(rows) % ROW_MULTIPLE
    if extra and len(rows) >= 256 and rows.is_cpu and _compiles_each_shape(dtype or rows.dtype):
        return F.pad(rows, (0, 0, 0, extra))
    return rows


def _compiles_each_shape(dtype: torch.dtype) -> bool:
    if dtype == torch.int8:  # Plain AVX2 has one kernel for every shape.
        cpu = torch.cpu.get_capabilities()
        return has_avx512("vnni") or bool(cpu.get("avx_vnni") or not cpu.get("avx2"))
    return dtype.itemsize == 2 or onednn_is_faster()


def _in_round_shapes(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = linear(round_up_rows(rows), weight, bias)
    if len(outputs) > len(rows):  # The gradient of even a whole slice is a copy.
        outputs = outputs[: len(rows)]
    return outputs.view(*inputs.shape[:-1], len(weight))


def _joined(tensors: list[Tensor], dim: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)


@cache
def onednn_is_faster() -> bool:
    """torch gives float32 products to MKL, which has half oneDNN's speed on AMD with AVX-512."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return is_amd and has_avx512("f") and torch.backends.mkldnn.is_available()


def has_avx512(extension: str) -> bool:
    """ATEN_CPU_CAPABILITY=avx2 hides it from us, as it does from torch."""
    is_used = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_used and bool(torch.cpu.get_capabilities().get(f"avx512_{extension}"))


def _product_by_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not weight.T.is_contiguous():  # On a slice of columns, oneDNN takes a plain loop.
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    """A linear layer by a `product` that has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, *rest: Any) -> Tensor:
        bias, product = rest
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if for_inputs else None,
            linear(gradient.T, inputs.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
            None,
        )
