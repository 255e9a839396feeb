"""A layer norm as its weights, which either backend can apply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

Normalize = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Norm:
    """It runs in the precision of its input, which need not be that of its weights."""

    weight: Tensor
    bias: Tensor | None
    epsilon: float
    centres: bool = True  # T5's does not, and has no bias.

    def __call__(self, states: Tensor) -> Tensor:
        weight = self.weight.to(states.dtype)
        if not self.centres:
            return F.rms_norm(states, weight.shape, weight, self.epsilon)
        bias = None if self.bias is None else self.bias.to(states.dtype)
        return F.layer_norm(states, weight.shape, weight, bias, self.epsilon)


def view_of_norm(stock: Any) -> Normalize | None:
    """A `Norm` over a stock module's own weights. One of another kind stays the module."""
    if hasattr(stock, "variance_epsilon"):
        return Norm(stock.weight, None, stock.variance_epsilon, centres=False)
    if isinstance(stock, nn.LayerNorm) and stock.weight is not None:
        return Norm(stock.weight, stock.bias, stock.eps)
    return stock
