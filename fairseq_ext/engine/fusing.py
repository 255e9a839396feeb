"""Putting the engine's layers into a Hugging Face encoder, which keeps its interface."""

from dataclasses import replace
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from fairseq_ext.engine.architectures import ARCHITECTURES, is_encoder
from fairseq_ext.engine.layers import Stack
from fairseq_ext.engine.packing import Blocks, take
from fairseq_ext.engine.views import view_of_stack
from fairseq_ext.errors import InputError

Model = TypeVar("Model", bound=nn.Module)
_REMEDY = f"Use an encoder of the type {', '.join(filter(is_encoder, ARCHITECTURES))}"


class PackedLayers(nn.Module):
    """Stands in for an encoder's stack of layers, and needs no padding."""

    def __init__(self, stack: Any) -> None:
        super().__init__()
        self._stack = stack

    def stack(self) -> Any:
        return self._stack


class FusedEncoder(PackedLayers):
    """A stock encoder that runs on the engine's layers.

    It keeps the stock modules, so parameters and their keys stay, and an optimizer is valid.
    """

    def __init__(self, stock: Any) -> None:
        super().__init__(None)
        self.config, self.layer, self.training = stock.config, stock.layer, stock.training
        self._stock = (stock,)  # In a tuple, so that its layers are not registered twice.

    @property
    def stock(self) -> nn.Module:
        (stock,) = self._stock
        stock.layer, stock.training = self.layer, self.training
        return stock

    def stack(self) -> Stack:
        """View the stock layers anew, because adapters, hooks and dropout rates may change."""
        return view_of_stack(self, ARCHITECTURES[self.config.model_type])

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
            output = self.stack()(rows, Blocks(len(hidden_states)))
        else:
            is_key = is_key.expand(hidden_states.shape[:2])
            is_token = is_key.clone()
            is_token[:, 0] = True  # Poolers read the first position even where it is padding.
            blocks = Blocks.of_rows(is_token, is_key[:, None, None])
            if torch.equal(is_token, is_key):
                lengths = is_token.sum(1)
                offsets = F.pad(lengths.cumsum(0), (1, 0)).int()
                blocks = replace(blocks, offsets=offsets, longest=is_token.shape[1])
            packed = self.stack()(take(rows, blocks.slots), blocks)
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
    """Refuse a model that the engine does not run as an encoder."""
    if not is_encoder(config.model_type):
        raise InputError(f"{name} is a {config.model_type} model, which is not supported", _REMEDY)
    if config.is_decoder:
        raise InputError(f"{name} is set up as a decoder, which is not supported", _REMEDY)


def _base_models(model: nn.Module) -> list[PreTrainedModel]:
    bases: list[PreTrainedModel] = [
        module
        for module in model.modules()
        if all(hasattr(module, part) for part in ("config", "embeddings", "encoder"))
        and "encoder" in dict(module.named_children())
    ]
    if not bases:
        raise InputError(f"{type(model).__name__} is not supported", _REMEDY)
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
