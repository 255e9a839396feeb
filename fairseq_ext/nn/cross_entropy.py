"""Cross-entropy in float32 over a large vocabulary, without a float32 copy of all the logits."""

from typing import Any

import torch
from torch import Tensor

# On a CPU, a chunk that stays in the cache is several times faster than a pass over everything.
_CPU_CHUNK, _GPU_CHUNK = 2**18, 2**26


def cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss in nats, and how many of the [rows, classes] pick their target."""
    return _CrossEntropy.apply(logits, targets)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(logits, targets)
        loss = logits.new_zeros((), dtype=torch.float32)
        correct = targets.new_zeros(())
        for rows, wanted in _chunks(logits, targets):
            loss -= rows.float().log_softmax(dim=1).gather(1, wanted[:, None]).sum()
            correct += (rows.argmax(dim=1) == wanted).sum()
        return loss, correct

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None]:
        logits, targets = ctx.saved_tensors
        gradient = torch.empty_like(logits)
        for rows, wanted, output in _chunks(logits, targets, gradient):
            errors = rows.float().softmax(dim=1)
            errors.scatter_add_(1, wanted[:, None], errors.new_full((len(rows), 1), -1))
            output.copy_(errors.mul_(scale))  # Scaled first, or fp16 would lose the small ones.
        return gradient, None


def _chunks(logits: Tensor, *others: Tensor) -> Any:
    rows = max(1, (_CPU_CHUNK if logits.is_cpu else _GPU_CHUNK) // logits.shape[1])
    return zip(*(tensor.split(rows) for tensor in (logits, *others)), strict=True)
