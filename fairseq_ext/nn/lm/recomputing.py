"""Trading time for memory: what the backward pass computes again instead of keeping it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_ext.errors import InputError

SMALL_BATCH_TOKENS = 1024  # Up to here, activations take less room than the weights.


def recompute_layers(model: Any) -> None:
    if not model.supports_gradient_checkpointing:
        raise InputError(
            f"a {model.config.model_type} model cannot compute its layers twice",
            "Leave out --gradient-checkpointing",
        )
    model.activation_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()  # Only the reentrant kind needs that.


def recompute_mlps(model: Any) -> None:
    """They hold more than half of a layer's activations."""
    for name, module in model.named_modules():
        if name.endswith(".mlp"):
            module.forward = partial(_recomputed, module.forward)


def _recomputed(forward: Callable[..., Any], states: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled() or states.shape[:-1].numel() <= SMALL_BATCH_TOKENS:
        return forward(states, *args, **kwargs)
    return checkpoint(forward, states, *args, use_reentrant=False, **kwargs)
