"""Fused, padding-free layers inside Hugging Face's BERT, RoBERTa and XLM-R."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions
from transformers.models.bert.modeling_bert import BertEncoder

from fairseq_ext.engine.encoder.input import EncoderInput
from fairseq_ext.engine.encoder.layer import fused_layer
from fairseq_ext.engine.packing import Blocks, Packing, round_up_rows, take
from fairseq_ext.errors import InputError

ENCODER_TYPES = ("bert", "roberta", "xlm-roberta")

Model = TypeVar("Model", bound=nn.Module)
Observer = Callable[[Tensor], None]


def ignore(hidden: Tensor) -> None:
    pass


class PackedLayers(nn.Module):
    """A stack of layers that needs no padding."""

    def forward_packing(
        self, hidden: Tensor, packing: Packing, observe: Observer = ignore
    ) -> Tensor:
        """[tokens, width] in and out. `observe` sees each layer's output, but cannot keep it."""
        raise NotImplementedError


class FusedEncoder(PackedLayers):
    """Stands in for a model's stack of layers, whose modules it keeps for their weights.

    So parameters and state-dict keys stay what they were, and an optimizer stays valid.
    """

    def __init__(self, stock: BertEncoder) -> None:
        super().__init__()
        self.config = stock.config
        self.layer = stock.layer
        self.training = stock.training
        self._stock = (stock,)  # In a tuple, so that its layers are not registered twice.

    @property
    def stock(self) -> BertEncoder:
        (stock,) = self._stock
        stock.layer, stock.training = self.layer, self.training
        return stock

    def forward_packing(
        self, hidden: Tensor, packing: Packing, observe: Observer = ignore
    ) -> Tensor:
        inputs = hidden.to(next(self.parameters()).dtype)
        return self.forward_packed(inputs, packing.blocks().to(hidden.device), observe).to(
            hidden.dtype
        )

    def forward_packed(self, hidden: Tensor, blocks: Blocks, observe: Observer = ignore) -> Tensor:
        """[tokens, width] -> [tokens, width]"""
        tokens = len(hidden)
        if blocks.slots is not None and hidden.is_cpu:
            hidden = round_up_rows(hidden)
            blocks = replace(blocks, slots=F.pad(blocks.slots, (0, len(hidden) - tokens)))
        for layer in self.layer:
            if layer.gradient_checkpointing and layer.training:
                hidden = layer._gradient_checkpointing_func(fused_layer, layer, hidden, blocks)
            else:
                hidden = fused_layer(layer, hidden, blocks)
            if observe is not ignore:
                observe(hidden[:tokens])
        return hidden[:tokens]

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        """[batch, length, width] in and out. Padding comes out as zeros."""
        wants_each_layer = any(
            kwargs.get(name, getattr(self.config, name, False)) not in (None, False)
            for name in ("output_hidden_states", "output_attentions")
        )
        is_key = _padding_mask(attention_mask)
        if wants_each_layer or (attention_mask is not None and is_key is None):
            return self.stock(hidden_states, attention_mask, **kwargs)

        rows = hidden_states.flatten(0, 1)
        if is_key is None:
            output = self.forward_packed(rows, Blocks(len(hidden_states)))
        else:
            is_key = is_key.expand(hidden_states.shape[:2])
            is_token = is_key.clone()
            is_token[:, 0] = True  # Poolers read the first position even where it is padding.
            blocks = Blocks.of_rows(is_token, is_key[:, None, None])
            if torch.equal(is_token, is_key):
                lengths = is_token.sum(1)
                offsets = F.pad(lengths.cumsum(0), (1, 0)).int()
                blocks = replace(blocks, offsets=offsets, longest=is_token.shape[1])
            packed = self.forward_packed(take(rows, blocks.slots), blocks)
            output = packed.new_zeros(rows.shape).index_put((is_token.flatten(),), packed)
        return BaseModelOutputWithPastAndCrossAttentions(output.view(hidden_states.shape))


def fuse_encoder(model: Model) -> Model:
    """Give a BERT, RoBERTa or XLM-R, bare or under any head, fused layers. Changes it in place."""
    for base in _base_models(model):
        if not isinstance(base.encoder, FusedEncoder):
            base.encoder = FusedEncoder(base.encoder)
    return model


def unfuse_encoder(model: Model) -> Model:
    """Undo `fuse_encoder`, in place."""
    for base in _base_models(model):
        if isinstance(base.encoder, FusedEncoder):
            base.encoder = base.encoder.stock
    return model


def check_encoder_config(config: PreTrainedConfig, name: str) -> None:
    """Refuse a model whose layers are not BERT's."""
    remedy = "Use a BERT, RoBERTa or XLM-R encoder"
    if config.model_type not in ENCODER_TYPES:
        raise InputError(f"{name} is a {config.model_type} model, which is not supported", remedy)
    if config.is_decoder:
        raise InputError(f"{name} is set up as a decoder, which is not supported", remedy)


def first_position(config: PreTrainedConfig) -> int:
    """RoBERTa and XLM-R number their positions from after the padding id."""
    return 0 if config.model_type == "bert" else config.pad_token_id + 1


def encode_tokens(encoder: PreTrainedModel, inputs: EncoderInput) -> Tensor:
    """Run a whole encoder, embeddings included: [tokens, width]"""
    inputs = inputs.to(encoder.embeddings.word_embeddings.weight.device)
    embedded = encoder.embeddings(
        input_ids=inputs.tokens[None],
        token_type_ids=inputs.segments[None],
        position_ids=inputs.positions[None],
    )
    return encode_packed(encoder.encoder, embedded[0], inputs.packing)


def encode_packed(stack: BertEncoder, hidden: Tensor, packing: Packing) -> Tensor:
    """Run a stack of layers, fused or stock, over packed tokens: [tokens, width] in and out."""
    if isinstance(stack, PackedLayers):
        return stack.forward_packing(hidden, packing)
    blocks = packing.padded().to(hidden.device)
    inputs = take(hidden.to(next(stack.parameters()).dtype), blocks.queries)
    outputs = stack(inputs.view(blocks.count, -1, hidden.shape[1]), blocks.visible)
    return take(outputs.last_hidden_state.flatten(0, 1), blocks.slots).to(hidden.dtype)


def _base_models(model: nn.Module) -> list[PreTrainedModel]:
    bases: list[PreTrainedModel] = [
        module
        for module in model.modules()
        if all(hasattr(module, part) for part in ("config", "embeddings", "encoder"))
        and "encoder" in dict(module.named_children())
    ]
    if not bases:
        raise InputError(
            f"{type(model).__name__} is not supported", "Use a BERT, RoBERTa or XLM-R encoder"
        )
    for base in bases:
        check_encoder_config(base.config, type(model).__name__)
    return bases


def _padding_mask(mask: object) -> Tensor | None:
    """[batch, length], true at real tokens; None unless the mask hides padding and nothing else."""
    if not isinstance(mask, Tensor):
        return None
    if mask.ndim == 2:
        return mask.bool()
    first_row = mask[:, :1, :1]
    if not torch.equal(mask, first_row.expand_as(mask)):
        return None
    if mask.dtype == torch.bool:
        return first_row[:, 0, 0]
    # An additive mask hides with any very low number; other values are biases.
    is_key = first_row[:, 0, 0] == 0
    return is_key if (is_key | (first_row[:, 0, 0] <= -1000)).all() else None
