"""oneDNN's int8 matrix product, for machines without our kernels."""

from functools import cache

import torch
from torch import Tensor

from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.engine.linear import round_up_rows

ZERO = 128  # The portable product takes unsigned inputs, in which this stands for 0.


class PortableProduct:
    """torch's plain int8 product would be a slow loop on AVX2 and Arm."""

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


def largest_weight() -> int:
    """127, or less where products are added in 16 bits, as on AVX2. 0 if there is no product."""
    kernels = load_kernels()
    return kernels.build.largest_weight if kernels else _largest_portable_weight()


@cache
def _largest_portable_weight() -> int:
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
