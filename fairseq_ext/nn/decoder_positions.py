"""Positions of our choice in an encoder-decoder from transformers, which takes none as input."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

_RELATIVE = ("t5", "mt5")
TREE_FAMILIES = (*_RELATIVE, "bart", "m2m_100", "marian", "mbart")


def at_positions(decoder: Any, positions: Tensor) -> RemovableHandle:
    """A context in which tokens stand at `positions`, [rows, length], and not at their slots."""

    def reorder_embeddings(module: Any, args: Any, by_slot: Tensor) -> Tensor:
        rows = torch.arange(len(positions), device=positions.device)[:, None]
        return by_slot.expand(*positions.shape, -1)[rows, positions]

    def pass_bias(attention: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        length = positions.shape[1]
        by_slot = attention.compute_bias(length, length)[0]  # [heads, length, length]
        bias = by_slot[:, positions[:, :, None], positions[:, None]].transpose(0, 1)
        return args, {**kwargs, "position_bias": bias.contiguous()}

    if decoder.config.model_type in _RELATIVE:  # The first layer hands its bias on to the others.
        attention = decoder.block[0].layer[0].SelfAttention
        return attention.register_forward_pre_hook(pass_bias, with_kwargs=True)
    return decoder.embed_positions.register_forward_hook(reorder_embeddings)
