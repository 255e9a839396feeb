"""Cross-entropy in float32 over a large vocabulary, without a float32 copy of all the logits."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# Logits at a time. On a CPU, a chunk that stays in the cache is several times faster.
_CPU_CHUNK, _GPU_CHUNK = 2**18, 2**26


def cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss in nats, and in how many rows the target's logit exceeds every other.

    `logits` is [rows, classes], in any precision.
    """
    return _CrossEntropy.apply(logits, targets[:, None])


def log_normalizers(logits: Tensor) -> Tensor:
    """The logsumexp of each row in float32, without a gradient."""
    parts = []
    for _, chunk in _float_chunks(logits):
        largest = chunk.amax(dim=1, keepdim=True)
        parts.append(_exp_(chunk.sub_(largest)).sum(dim=1).log() + largest[:, 0])
    return torch.cat(parts)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        wanted = logits.gather(1, targets).float()  # [rows, 1], as are the next two
        rival, rivals_sum = torch.empty_like(wanted), torch.empty_like(wanted)
        for rows, chunk in _float_chunks(logits):
            # Leaving the target out gives the accuracy without argmax, which is slow on a CPU.
            rival[rows] = chunk.scatter_(1, targets[rows], -torch.inf).amax(dim=1, keepdim=True)
            rivals_sum[rows] = _exp_(chunk.sub_(rival[rows])).sum(dim=1, keepdim=True)
        normalizer = torch.logaddexp(wanted, rival + rivals_sum.log())
        ctx.save_for_backward(logits, targets, normalizer)
        return (normalizer - wanted).sum(), (wanted > rival).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None]:
        logits, targets, normalizer = ctx.saved_tensors
        gradient, minus_one = torch.empty_like(logits), torch.full_like(normalizer, -1)
        for rows, chunk in _float_chunks(logits):
            _exp_(chunk.sub_(normalizer[rows])).scatter_add_(1, targets[rows], minus_one[rows])
            gradient[rows] = chunk.mul_(scale)  # Scaled first, or fp16 would lose the small ones.
        return gradient, None


def _exp_(values: Tensor) -> Tensor:
    """In place. On AMD CPUs torch's exp2 is several times faster than its exp."""
    return values.mul_(math.log2(math.e)).exp2_()


def _float_chunks(logits: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """A few rows at a time, copied into the same buffer."""
    step = max(1, (_CPU_CHUNK if logits.is_cpu else _GPU_CHUNK) // logits.shape[1])
    buffer = torch.empty_like(logits[:step], dtype=torch.float32)
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        yield rows, buffer[: len(logits[rows])].copy_(logits[rows])
