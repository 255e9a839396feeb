"""`F.linear`, through the faster of torch's two CPU libraries."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Below this many multiplications, preparing oneDNN's kernel takes longer than it saves.
MIN_PRODUCTS = 2**22
# oneDNN keeps a kernel for each shape, so it gets only the few that `round_up_rows` makes.
ROW_MULTIPLE = 64


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[rows, in] -> [rows, out]"""
    if (
        inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and len(inputs) * weight.numel() >= MIN_PRODUCTS
        and len(inputs) % ROW_MULTIPLE == 0
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        and torch.backends.mkldnn.enabled
        and onednn_is_faster()
    ):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


@cache
def onednn_is_faster() -> bool:
    """torch gives float32 products to MKL, which has half oneDNN's speed on AMD with AVX-512."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return is_amd and has_avx512("f") and torch.backends.mkldnn.is_available()


def has_avx512(extension: str) -> bool:
    """ATEN_CPU_CAPABILITY=avx2 hides it from us, as it does from torch."""
    is_used = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_used and bool(torch.cpu.get_capabilities().get(f"avx512_{extension}"))


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        if not weight.T.is_contiguous():  # On a slice of columns, oneDNN takes a plain loop.
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if for_inputs else None,
            linear(gradient.T, inputs.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )
