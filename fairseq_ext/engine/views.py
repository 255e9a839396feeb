"""The engine's layers as a view of a stock model's modules, found through its architecture's table.

A view is cheap to make and owns no weight, so the model's parameters and state dict stay what they
were. It has the modules and the dropout rates that the model has when it is made.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.engine.architectures.table import (
    Architecture,
    AttentionTable,
    FeedForwardTable,
    find,
)
from fairseq_ext.engine.attention import Heads
from fairseq_ext.engine.encoder_decoder import Half, PackedTranslator
from fairseq_ext.engine.layers import AttentionBlock, Layer, Stack
from fairseq_ext.engine.linear import Projection
from fairseq_ext.engine.norm import Normalize, view_of_norm
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.torch_backend import FusedLinear

_IMPOSSIBLE = -1e4  # A logit that is finite in fp16 too.


def view_of_stack(stock: nn.Module, table: Architecture) -> Stack:
    return Stack([_layer(each, table) for each in find(stock, table.layers)])


def view_of_translator(model: Any, shortlist: Tensor | None = None) -> PackedTranslator:
    """View a stock translation model. `shortlist` has the ids that its softmax runs over."""
    table, halves = (
        ARCHITECTURES[model.config.model_type],
        (model.get_encoder(), model.get_decoder()),
    )
    head, bias = model.get_output_embeddings(), find(model, "final_logits_bias.0")
    bias = None if bias is None else without_added_padding(bias, model.config)
    return view_of_halves(table, *halves, head, shortlist, bias, model.config)


def without_added_padding(logits: Tensor, config: Any) -> Tensor:
    """Take Marian's `<pad>` out of the softmax over [..., words].

    Marian has no such token. transformers adds one to start the decoder, with a logit of 0.
    """
    padding = config.pad_token_id if config.model_type == "marian" else None
    if (
        padding is None
        or padding != config.decoder_start_token_id
        or padding == config.eos_token_id
    ):
        return logits
    is_padding = torch.arange(logits.shape[-1], device=logits.device) == padding
    return logits.masked_fill(is_padding, _IMPOSSIBLE)


def view_of_halves(
    table: Architecture,
    encoder: nn.Module | None,
    decoder: nn.Module,
    head: Any,
    shortlist: Tensor | None = None,
    bias: Tensor | None = None,
    config: Any = None,
) -> PackedTranslator:
    return PackedTranslator(
        None if encoder is None else _half(encoder, table, config),
        _half(decoder, table, config),
        table.output_scale(config),
        OutputLayer(head, len(head.weight), bias, shortlist),
    )


def _half(stock: Any, table: Architecture, config: Any) -> Half:
    tables = (find(stock, path) for path in table.positions)
    if (positions := next((each for each in tables if each is not None), None)) is not None:
        positions = positions if table.positions_learn else positions.detach()
    attention = find(stock, table.distance_bias)
    return Half(
        embed=stock.embed_tokens,
        scale=float(vars(stock).get("embed_scale", 1.0)),
        positions=positions,
        first_position=table.first_position(config),
        first_norm=view_of_norm(find(stock, table.embedding_norm)),
        dropout=dropout_rate(stock, table.embedding_dropout),
        distance_bias=None if attention is None else _bias_by_distance(attention),
        stack=view_of_stack(stock, table),
        last_norm=view_of_norm(find(stock, table.final_norm)),
        last_dropout=dropout_rate(stock, table.final_dropout),
    )


def _bias_by_distance(attention: Any) -> Tensor:
    """The table of a `DistanceBias`, from T5's buckets."""
    length = attention.relative_attention_max_distance + 1
    behind = attention.compute_bias(length, 1)[0, :, 1:, 0].flip(1)
    return torch.cat([behind, attention.compute_bias(1, length)[0, :, 0]], dim=1).float()


def _layer(stock: Any, table: Architecture) -> Layer:
    to_source, first = table.source_attention, table.normalizes_first
    if isinstance(first, str):
        first = bool(find(stock, first))
    if to_source and not find(stock, to_source.output):
        to_source = None
    recomputes = stock.training and getattr(stock, "gradient_checkpointing", False)
    return Layer(
        _attention(stock, table.attention, first, reads_source=False),
        _attention(stock, to_source, first, reads_source=True) if to_source else None,
        _feed_forward(stock, table.feed_forward, first),
        stock._gradient_checkpointing_func if recomputes else None,
    )


def _attention(
    layer: nn.Module, table: AttentionTable, normalizes_first: bool, *, reads_source: bool
) -> AttentionBlock:
    query, *key_and_value = (find(layer, path) for path in table.inputs)
    before, after = _norms(layer, table.norm, normalizes_first)
    size = find(layer, table.head_size)
    count, scale = query.out_features // size, size**-0.5 if table.is_scaled else 1.0
    heads = Heads(count, size, scale, dropout_rate(layer, table.weight_dropout))
    rate = dropout_rate(layer, table.output_dropout)
    output = FusedLinear(Projection(find(layer, table.output)), dropout=rate, after=after)
    if reads_source:
        inputs = FusedLinear(Projection(query), before)
        return AttentionBlock(heads, inputs, output, FusedLinear(Projection(*key_and_value)))
    return AttentionBlock(heads, FusedLinear(Projection(query, *key_and_value), before), output)


def _feed_forward(layer: nn.Module, table: FeedForwardTable, normalizes_first: bool) -> FusedLinear:
    expand = [part for path in table.expand if (part := find(layer, path)) is not None]
    before, after = _norms(layer, table.norm, normalizes_first)
    return FusedLinear(
        before=before,
        first=Projection(*expand),
        activation=find(layer, table.activation),
        is_gated=len(expand) > 1,
        feature_dropout=dropout_rate(layer, table.feature_dropout),
        second=Projection(find(layer, table.contract)),
        dropout=dropout_rate(layer, table.output_dropout),
        after=after,
    )


def _norms(
    layer: nn.Module, path: str, normalizes_first: bool
) -> tuple[Normalize | None, Normalize | None]:
    """The norm before a block, and the one after its residual connection."""
    norm = view_of_norm(find(layer, path))
    return (norm, None) if normalizes_first else (None, norm)


def dropout_rate(module: nn.Module, path: str | None) -> float:
    """The rate of the dropout at `path`, which is 0 outside training."""
    dropout = find(module, path)
    if isinstance(dropout, nn.Module):
        return find(dropout, "p") if dropout.training else 0.0
    return dropout if dropout and module.training else 0.0
