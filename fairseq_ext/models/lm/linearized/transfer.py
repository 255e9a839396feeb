"""Attention transfer: how far each linear attention is from the softmax that it stands in for."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_ext.engine.trees.rows import Rows
from fairseq_ext.models.lm.documents import Documents
from fairseq_ext.models.lm.linearized.attention import LinearAttention
from fairseq_ext.models.lm.linearized.conversion import SUBMODULE
from fairseq_ext.models.lm.network import CausalLM
from fairseq_ext.training.distillation import LayerErrors

_FLOOR = 1e-12


def transfer_errors(
    network: CausalLM,
    tokens: Tensor,
    is_token: Tensor,
    documents: Documents | None = None,
    *,
    with_weights: bool,
    save_memory: bool = False,
) -> LayerErrors:
    """Every layer reads the teacher's states, so each learns by itself. Both are [rows, length]."""
    if documents is not None:
        documents = documents.to(tokens.device)
        is_token, tokens = documents.apart(is_token), documents.apart(tokens)
    errors = LayerErrors()
    compare = partial(checkpoint, _compare, use_reentrant=False) if save_memory else _compare

    def observe(module: Any, *attention: Any) -> None:
        mse, xent = compare(getattr(module, SUBMODULE), is_token, with_weights, *attention)
        errors.mse[module.layer_idx] = mse
        if xent is not None:
            errors.xent[module.layer_idx] = xent

    network.states(Rows(tokens), observer=observe)
    return errors


def _compare(
    linear_attention: LinearAttention,
    is_token: Tensor,
    with_weights: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scaling: float,
    expected: Tensor,
) -> tuple[Tensor, Tensor | None]:
    """Each term is a mean over heads, summed over real tokens."""
    query, heads = query.float(), query.shape[1]
    output = linear_attention(query, key, value, is_token, scaling)
    mse = ((output - expected.float()).square().mean(dim=(1, 3)) * is_token).sum()
    if not with_weights:
        return mse, None
    with torch.autocast(query.device.type, enabled=False):
        scores = query @ key.float().repeat_interleave(heads // key.shape[1], dim=1).mT * scaling
    is_future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1)
    teacher = scores.masked_fill(is_future, -torch.inf).softmax(-1)
    student = linear_attention.weights(query, key, is_token, scaling).clamp(min=_FLOOR).log()
    return mse, -((teacher * student).sum(-1).mean(1) * is_token).sum()
