"""One BERT-style layer over packed tokens, computed from a stock layer's own weights."""

from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.bert.modeling_bert import BertLayer, BertOutput, BertSelfAttention

from fairseq_ext.engine.attention_kernels import (
    has_unpadded_kernel,
    unpadded_attention,
    without_cudnn_attention,
)
from fairseq_ext.engine.onednn_product import linear
from fairseq_ext.engine.packing import Blocks, take


def fused_layer(layer: BertLayer, hidden: Tensor, blocks: Blocks) -> Tensor:
    """[tokens, width] -> [tokens, width], for a Hugging Face BERT, RoBERTa or XLM-R layer."""
    attention = layer.attention.self
    context = attend(
        _project(attention, hidden), blocks, attention.num_attention_heads, _rate(attention.dropout)
    )
    hidden = _add_and_normalize(layer.attention.output, context, hidden)
    features = layer.intermediate.intermediate_act_fn(_apply(layer.intermediate.dense, hidden))
    return _add_and_normalize(layer.output, features, hidden)


def attend(qkv: Tensor, blocks: Blocks, heads: int, dropout: float) -> Tensor:
    """[tokens, 3 * width] -> [tokens, width]"""
    width = qkv.shape[1] // 3
    size = width // heads
    if blocks.offsets is not None and has_unpadded_kernel(qkv, size):
        by_head = qkv.view(-1, 3, heads, size)
        return unpadded_attention(by_head, blocks.offsets, blocks.longest, dropout).flatten(1)
    query, key_value = qkv.split([width, 2 * width], dim=1)
    # Each becomes [blocks, heads, Q or K, size].
    query = take(query, blocks.queries).view(blocks.count, -1, heads, size).transpose(1, 2)
    key_value = take(key_value, blocks.keys).view(blocks.count, -1, 2, heads, size)
    key, value = (part.transpose(1, 2) for part in key_value.unbind(2))

    # torch's fused CPU kernel has no dropout, and on small bf16 blocks it loses to two products.
    if qkv.device.type == "cpu" and (dropout > 0 or qkv.dtype == torch.bfloat16):
        logits = (query * size**-0.5).contiguous() @ key.contiguous().transpose(2, 3)
        if blocks.visible is not None:
            logits += _additive(blocks.visible, logits.dtype)
        weights = logits.softmax(dim=-1)
        if dropout > 0:
            weights = weights * dropout_mask(weights, dropout)
        context = weights @ value.contiguous()
    else:
        mask = None if blocks.visible is None else _additive(blocks.visible, qkv.dtype)
        with without_cudnn_attention():
            context = F.scaled_dot_product_attention(query, key, value, mask, dropout)
    return take(context.transpose(1, 2).reshape(-1, width), blocks.slots)


def dropout_mask(like: Tensor, rate: float) -> Tensor:
    """0 or 1 / (1 - rate) for each element, from 16 random bits each.

    On a CPU, `F.dropout` spends 64 bits and a branch on an element, which takes as long as the
    layer's matrix products.
    """
    words = torch.empty(-(-like.numel() // 4), dtype=torch.int64, device=like.device)
    bits = words.random_(-(2**63), None).view(torch.int16)[: like.numel()].view(like.shape)
    kept = bits.ge_(min(round(rate * 2**16), 2**16 - 1) - 2**15)
    return kept.to(like.dtype).mul_(1 / (1 - rate) if rate < 1 else 0.0)


def _project(attention: BertSelfAttention, hidden: Tensor) -> Tensor:
    """Queries, keys and values side by side: [tokens, 3 * width]"""
    parts = (attention.query, attention.key, attention.value)
    if not all(map(_is_plain, parts)):
        return torch.cat([part(hidden) for part in parts], dim=1)
    return linear(
        hidden, torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
    )


def _apply(dense: nn.Module, inputs: Tensor) -> Tensor:
    return linear(inputs, dense.weight, dense.bias) if _is_plain(dense) else dense(inputs)


def _is_plain(dense: nn.Module) -> TypeGuard[nn.Linear]:
    """An adapter or a layer with a hook is more than its weight."""
    return type(dense) is nn.Linear and not (dense._forward_hooks or dense._forward_pre_hooks)


def _add_and_normalize(output: BertOutput, features: Tensor, residual: Tensor) -> Tensor:
    update, rate = _apply(output.dense, features), _rate(output.dropout)
    if rate > 0 and update.device.type == "cpu":
        return output.LayerNorm(torch.addcmul(residual, update, dropout_mask(update, rate)))
    return output.LayerNorm(residual + output.dropout(update))


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    # Half the lowest number leaves room to add a logit without reaching infinity.
    return visible.logical_not().to(dtype).mul_(torch.finfo(dtype).min / 2)


def _rate(dropout: nn.Dropout) -> float:
    return dropout.p if dropout.training else 0.0
