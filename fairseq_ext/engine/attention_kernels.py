"""Which of torch's kernels computes attention on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

_WIDEST_HEAD = 128  # Beyond that, not every GPU has a backward pass with dropout.


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN's kernel plans anew for each shape, and nearly every batch here has a new one."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(kernels):
        yield


def has_unpadded_kernel(like: Tensor, head_size: int) -> bool:
    """FlashAttention needs 16 bits, and a GPU from Ampere on."""
    if like.element_size() != 2 or head_size % 8 or head_size > _WIDEST_HEAD:
        return False
    if not like.is_cuda:
        return like.is_meta  # That device stands in for a GPU where operations are counted.
    is_built = torch.backends.cuda.is_flash_attention_available()
    return is_built and torch.cuda.get_device_capability(like.device) >= (8, 0)


def unpadded_attention(qkv: Tensor, offsets: Tensor, longest: int, dropout: float) -> Tensor:
    """[tokens, 3, heads, size] -> [tokens, heads, size], within sequences that lie end to end.

    `torch.nn.attention.varlen` calls the same operator, but passes no dropout on to it.
    """
    is_causal = returns_mask = False
    return torch.ops.aten._flash_attention_forward(
        *qkv.unbind(1), offsets, offsets, longest, longest, dropout, is_causal, returns_mask
    )[0]
