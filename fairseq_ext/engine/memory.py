"""Batch sizes that follow a device's memory."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch

from fairseq_ext.errors import InputError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
_USUAL_GIB = 16  # For a device that does not tell.


def size_for(device: torch.device, *, on_cpu: int, for_each_gib: int) -> int:
    """Choose a batch's size for a device.

    A CPU is fastest while a layer's activations stay in its cache; a GPU needs work to fill it.

    The GPU's memory is taken down to a power of two, so that like cards cut the same batches.
    """
    if device.type == "cpu":
        return on_cpu
    return for_each_gib * 2 ** int(math.log2(max(device_gib(device), 1)))


@cache
def device_gib(device: torch.device) -> float:
    """Return the size of a device's memory. A forked worker may not ask CUDA, so it is kept."""
    if device.type != "cuda":
        return _USUAL_GIB
    return torch.cuda.get_device_properties(device).total_memory / 2**30


@dataclass
class BatchLimit:
    """A limit on batches that is halved for good whenever the device runs out of memory."""

    size: int
    unit: str = "tokens"
    smallest: int = 64

    def attempt(self, run: Callable[[int], Result]) -> Result:
        """Call `run` with the size, and again with a smaller one if memory runs out."""
        while True:
            try:
                return run(self.size)
            except torch.OutOfMemoryError:
                if self.size <= self.smallest:
                    raise InputError(
                        "the device ran out of memory, even with the smallest batch",
                        "Try --precision bf16, a device with more free memory, or --device cpu",
                    ) from None
            self.size //= 2
            logger.info("Memory ran out, so a batch now has %d %s.", self.size, self.unit)
