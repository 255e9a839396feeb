"""oneDNN's int8 matrix products, and which of them this CPU computes without overflow."""

from functools import cache

import torch
from torch import Tensor

from fairseq_ext.engine.linear import has_avx512, round_up_rows

ZERO = 128  # The portable product takes unsigned inputs, in which this stands for 0.


class PortableProduct:
    """For AVX2 and Arm, where torch's plain int8 product is a slow loop."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        self._weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._scales, self._zeros = scales, torch.zeros(len(scales), dtype=torch.long)

    def __call__(self, values: Tensor) -> Tensor:
        """[rows, inputs] in uint8 -> [rows, outputs] in float32"""
        padded = round_up_rows(values, torch.int8)
        weights = self._weight, self._scales, self._zeros
        return torch.ops.onednn.qlinear_pointwise(
            padded, 1.0, ZERO, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )[: len(values)]


@cache
def has_vnni() -> bool:
    extreme = torch.full((32, 64), 127, dtype=torch.int8)
    return has_avx512("vnni") and bool((torch._int_mm(extreme, extreme.T) == 64 * 127**2).all())


@cache
def largest_weight() -> int:
    """127, or 63 where two products are added in 16 bits, as on AVX2. 0 if there is no product."""
    if has_vnni():
        return 127
    cpu = torch.cpu.get_capabilities()
    values = torch.full((64, 64), 255, dtype=torch.uint8)
    for limit in (127, 63) if cpu.get("avx2") or cpu.get("dot") else ():
        try:
            product = PortableProduct(torch.full((32, 64), limit, dtype=torch.int8), torch.ones(32))
            if (product(values) == 64 * (255 - ZERO) * limit).all():
                return limit
        except (AttributeError, NotImplementedError, RuntimeError):  # A torch without oneDNN.
            break
    return 0
