"""An encoder-decoder over packed tokens, computed from the stock model's own modules.

Nothing is padded outside attention, each source is encoded once, and the decoder reads prefix
trees. The residual stream is float32 at any precision, because T5's grows too large for less.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from fairseq_ext.engine.encoder.layer import dropout_mask
from fairseq_ext.engine.lower_precision import SideBySide
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.packing import Blocks, round_up_rows, take
from fairseq_ext.engine.sparse_relu import Active, contract_active
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.models.translation.packed_trees import PackedTrees, Side

_T5_FAMILIES = ("t5", "mt5")
_NORMALIZES_FIRST = {"bart": False, "marian": False, "mbart": True, "m2m_100": True}
PACKED_FAMILIES = (*_T5_FAMILIES, *_NORMALIZES_FIRST)


@dataclass(frozen=True)
class _Context:
    """What the layers of one pass share. A mask is added to the attention's logits."""

    is_training: bool
    blocks: Blocks
    mask: Tensor | None
    source: Tensor | None = None  # [source tokens, width], with the two below for a decoder
    source_blocks: Blocks | None = None
    source_mask: Tensor | None = None

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        if not (self.is_training and rate):
            return values
        return values * dropout_mask(values, rate) if values.is_cpu else F.dropout(values, rate)


class _Attention(nn.Module):
    def __init__(self, stock: nn.Module, parts: str, size: int, *, reads_source: bool) -> None:
        super().__init__()
        query, key, value, self.output = map(stock.get_submodule, parts.split())
        self.query = query if reads_source else None
        self.inputs = SideBySide([key, value] if reads_source else [query, key, value])
        self.size, self.scale = size, vars(stock).get("scaling", 1.0)
        self.rate: float = vars(stock)["dropout"]

    def forward(self, states: Tensor, context: _Context) -> Tensor:
        blocks, mask = context.blocks, context.mask
        if self.query is None:
            projected = _apply(self.inputs, states)
            query, key_value = projected.tensor_split([projected.shape[1] // 3], dim=1)
        else:
            assert context.source is not None and context.source_blocks is not None
            query, key_value = _apply(self.query, states), _apply(self.inputs, context.source)
            blocks, mask = context.source_blocks, context.source_mask
        width = query.shape[1]
        heads = width // self.size
        # Each becomes [blocks, heads, Q or K, size].
        query = take(query, blocks.queries).view(blocks.count, -1, heads, self.size).transpose(1, 2)
        key_value = take(key_value, blocks.keys).view(blocks.count, -1, 2, heads, self.size)
        key, value = (part.transpose(1, 2) for part in key_value.unbind(2))
        mask = None if mask is None else mask.to(query.dtype)
        rate = self.rate * context.is_training
        mixed = F.scaled_dot_product_attention(query, key, value, mask, rate, scale=self.scale)
        return _apply(self.output, take(mixed.transpose(1, 2).reshape(-1, width), blocks.slots))


class _FeedForward(nn.Module):
    """With two layers in `expand`, the second is a gate."""

    def __init__(
        self, expand: list[nn.Module], activation: Callable, contract: nn.Linear, rate: float
    ) -> None:
        super().__init__()
        self.expand, self.contract, self.is_gated = SideBySide(expand), contract, len(expand) > 1
        self.activation, self.rate = activation, rate
        self._stock_expand: Sequence[Any] = tuple(expand)

    def forward(self, states: Tensor, context: _Context) -> Tensor:
        features = _apply(self.expand, states)
        if self._may_be_sparse(context) and (active := Active.of(features.float())):
            return contract_active(states, active, self._stock_expand[0], self.contract)
        if self.is_gated:
            features, gate = features.chunk(2, dim=1)
            features = self.activation(features) * gate
        elif isinstance(self.activation, nn.ReLU):
            features = features.relu_()
        else:
            features = self.activation(features)
        return _apply(self.contract, context.dropout(features, self.rate))

    def _may_be_sparse(self, context: _Context) -> bool:
        """Not with adapters, dropout or a second layer of a lower precision."""
        is_relu = isinstance(self.activation, nn.ReLU) and not self.is_gated
        is_plain = all(isinstance(each, nn.Linear) for each in (*self._stock_expand, self.contract))
        if not (is_relu and is_plain) or torch.is_autocast_enabled("cpu"):
            return False
        weight, drops = self.contract.weight, context.is_training and self.rate > 0
        return weight.is_cpu and weight.dtype == torch.float32 and not drops


class _Residual(nn.Module):
    def __init__(self, body: nn.Module, norm: nn.Module, normalizes_first: bool, rate: float):
        super().__init__()
        self.body, self.norm, self.normalizes_first, self.rate = body, norm, normalizes_first, rate

    def forward(self, states: Tensor, context: _Context) -> Tensor:
        inputs = _normalize(self.norm, states) if self.normalizes_first else states
        states = states + context.dropout(self.body(inputs, context), self.rate)
        return states if self.normalizes_first else _normalize(self.norm, states)


class _Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, stock: PreTrainedModel) -> None:
        super().__init__()
        self._stock = (stock,)  # In a tuple, so that its layers are not found twice.
        self.family = stock.config.model_type
        self.is_t5 = self.family in _T5_FAMILIES
        self.layers = nn.ModuleList(_t5_layers(stock) if self.is_t5 else _bart_layers(stock))

    def forward(self, side: Side, context: _Context, *, recompute: bool) -> Tensor:
        """[tokens and a few rows of padding, width]"""
        (stock,), tokens = self._stock, side.tokens
        parts = dict(stock.named_children())
        rate = stock.dropout.p if self.is_t5 else stock.dropout
        states = stock.embed_tokens(tokens).float() * vars(stock).get("embed_scale", 1.0)
        if not self.is_t5:
            states = states + self._position_embeddings(side.positions)
        if "layernorm_embedding" in parts:
            states = _normalize(parts["layernorm_embedding"], states)
        states = round_up_rows(context.dropout(states, rate), always=True)

        def with_padding(blocks: Blocks) -> Blocks:
            assert blocks.slots is not None
            return replace(blocks, slots=F.pad(blocks.slots, (0, len(states) - len(tokens))))

        source_blocks = context.source_blocks and with_padding(context.source_blocks)
        context = replace(context, blocks=with_padding(context.blocks), source_blocks=source_blocks)
        for layer in self.layers:
            if recompute and torch.is_grad_enabled():
                states = checkpoint(layer, states, context, use_reentrant=False)
            else:
                states = layer(states, context)
        if norm := parts.get("final_layer_norm" if self.is_t5 else "layer_norm"):
            states = _normalize(norm, states)
        return context.dropout(states, rate) if self.is_t5 else states

    def mask(self, side: Side) -> Tensor:
        """[blocks, heads or 1, Q or 1, K], with T5's bias for the distance between two tokens."""
        blocks, positions, longest = side.blocks, side.positions, side.longest
        mask = _additive(blocks)
        if not self.is_t5:
            return mask
        attention = self._stock[0].block[0].layer[0].SelfAttention
        by_position = attention.compute_bias(longest, longest)[0].flatten(1)  # [heads, pairs]
        queries, keys = (
            take(positions, i).view(blocks.count, -1) for i in (blocks.queries, blocks.keys)
        )
        pairs = queries[:, :, None] * longest + keys[:, None]
        bias = by_position.index_select(1, pairs.flatten()).view(-1, *pairs.shape)
        return (bias.transpose(0, 1) + mask).contiguous()

    def _position_embeddings(self, positions: Tensor) -> Tensor:
        table = self._stock[0].embed_positions
        if self.family == "m2m_100":
            return table.weights.index_select(0, positions + table.padding_idx + 1)
        # Marian's are fixed sinusoids, though transformers loads them as trainable.
        weight = table.weight.detach() if self.family == "marian" else table.weight
        return weight.index_select(0, positions + vars(table).get("offset", 0))


class PackedTranslator(nn.Module):
    """A view of the model: it adds no weight, so keep it out of the model's state dict."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.encoder, self.decoder = _Stack(model.get_encoder()), _Stack(model.get_decoder())
        bias = dict(model.named_buffers()).get("final_logits_bias")
        has_bias = bias is not None and bool(bias.any())
        self.output = OutputLayer(model.lm_head, bias[0] if bias is not None and has_bias else None)
        config = model.config
        is_scaled = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
        self.scale = config.d_model**-0.5 if config.model_type == "t5" and is_scaled else 1.0
        self.shortlist: Tensor | None = None  # The ids that the softmax runs over in training.

    def lay_out_for_scoring(self) -> None:
        """Store each ReLU's second layer by feature, as the sparse product reads it."""
        for block in self.modules():
            if isinstance(block, _FeedForward) and isinstance(block.activation, nn.ReLU):
                block.contract.weight.data = block.contract.weight.data.T.contiguous().T

    def forward(self, batch: PackedTrees, is_training: bool, recompute: bool) -> Tensor:
        """The log-probability of each text, tree after tree."""
        context = _Context(is_training, batch.source.blocks, self.encoder.mask(batch.source))
        source = self.encoder(batch.source, context, recompute=recompute)
        target, to_source, predictions = batch.target, batch.to_source, batch.predictions
        mask = self.decoder.mask(target)
        context = _Context(
            is_training, target.blocks, mask, source, to_source, _additive(to_source)
        )
        states = self.decoder(target, context, recompute=recompute)

        if self.shortlist is not None:
            self.shortlist = on_device(self.shortlist, states.device)
        shortlist = self.shortlist if is_training else None
        values = self.output(states * self.scale, predictions.nodes, predictions.targets, shortlist)
        return predictions.sum(values)


def _t5_layers(stock: PreTrainedModel) -> list[_Residual]:
    layers = []
    for layer in chain.from_iterable(block.layer for block in stock.block):
        name, part = next(iter(layer.named_children()))
        if name == "DenseReluDense":
            expand = [part.wi_0, part.wi_1] if stock.config.is_gated_act else [part.wi]
            body: nn.Module = _FeedForward(expand, part.act, part.wo, part.dropout.p)
        else:
            reads_source = name == "EncDecAttention"
            body = _Attention(part, "q k v o", stock.config.d_kv, reads_source=reads_source)
        layers.append(_Residual(body, layer.layer_norm, True, layer.dropout.p))
    return layers


def _bart_layers(stock: PreTrainedModel) -> list[_Residual]:
    layers, is_first = [], _NORMALIZES_FIRST[stock.config.model_type]
    for layer in stock.layers:
        parts = dict(layer.named_children())
        for name in filter(parts.__contains__, ("self_attn", "encoder_attn")):
            names, size = "q_proj k_proj v_proj out_proj", parts[name].head_dim
            attention = _Attention(parts[name], names, size, reads_source=name == "encoder_attn")
            layers.append(
                _Residual(attention, parts[f"{name}_layer_norm"], is_first, layer.dropout)
            )
        body = _FeedForward([layer.fc1], layer.activation_fn, layer.fc2, layer.activation_dropout)
        layers.append(_Residual(body, layer.final_layer_norm, is_first, layer.dropout))
    return layers


def _additive(blocks: Blocks) -> Tensor:
    assert blocks.visible is not None
    return torch.where(blocks.visible, 0.0, -torch.inf)


def _apply(linear: nn.Module, inputs: Tensor) -> Tensor:
    weight = linear.parts[0].weight if isinstance(linear, SideBySide) else linear.weight
    assert isinstance(weight, Tensor)
    return linear(inputs.to(weight.dtype) if weight.is_floating_point() else inputs)


def _normalize(norm: nn.Module, states: Tensor) -> Tensor:
    weights = [weight.float() for weight in norm.parameters()]
    if isinstance(norm, nn.LayerNorm):
        return F.layer_norm(states, states.shape[1:], weights[0], weights[1], norm.eps)
    return F.rms_norm(states, states.shape[1:], weights[0], vars(norm)["variance_epsilon"])
