"""A layer norm as its weights, which either backend can apply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Normalize = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Norm:
    """A layer norm that runs in the precision of its input, whatever that of its weights."""

    weight: Tensor
    bias: Tensor | None
    epsilon: float
    centres: bool = True  # T5's does not, and has no bias.

    def __call__(self, states: Tensor) -> Tensor:
        weight = self.weight.to(states.dtype)
        if not self.centres:
            if states.is_cpu and states.dim() == 2 and states.dtype == torch.float32:
                return _RmsNorm.apply(states, weight, self.epsilon)
            return F.rms_norm(states, weight.shape, weight, self.epsilon)
        bias = None if self.bias is None else self.bias.to(states.dtype)
        return F.layer_norm(states, weight.shape, weight, bias, self.epsilon)


class _RmsNorm(torch.autograd.Function):
    """T5's norm for a CPU, in fewer passes over the states than `F.rms_norm` takes."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        lengths = torch.linalg.vector_norm(states, dim=1, keepdim=True)
        factors = lengths.square_().div_(len(weight)).add_(epsilon).rsqrt_()
        ctx.save_for_backward(states, weight, factors)
        return (states * factors).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        states, weight, factors = ctx.saved_tensors
        products = gradient * states
        with torch.autocast("cpu", enabled=False):
            for_weight, along = factors[:, 0] @ products, products @ weight
        shrinking = along[:, None] * factors.square() / len(weight)
        for_states = torch.mul(gradient, weight, out=products).addcmul_(states, shrinking, value=-1)
        return for_states.mul_(factors), for_weight, None


def view_of_norm(stock: Any) -> Normalize | None:
    """A `Norm` over a stock module's own weights. One of another kind stays the module."""
    if hasattr(stock, "variance_epsilon"):
        return Norm(stock.weight, None, stock.variance_epsilon, centres=False)
    if isinstance(stock, nn.LayerNorm) and stock.weight is not None:
        return Norm(stock.weight, stock.bias, stock.eps)
    return stock
