"""Running a whole encoder over packed tokens, pooling its states, and lowering its precision."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from fairseq_ext.engine.architectures import ARCHITECTURES, is_encoder
from fairseq_ext.engine.batching import Ids, joined, padded_with_mask
from fairseq_ext.engine.encoder_input import EncoderInput
from fairseq_ext.engine.fusing import FusedEncoder, PackedLayers, fuse_encoder
from fairseq_ext.engine.layers import Observer
from fairseq_ext.engine.linear import linear_slots, use_onednn
from fairseq_ext.engine.lower_precision import Score, Tolerance, lower_precision
from fairseq_ext.engine.packing import Packing, take
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.engine.trees.probing import agree, probe_tokens, probing
from fairseq_ext.engine.views import view_of_stack
from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import ScoringOptions

logger = logging.getLogger(__name__)


def first_position(config: PreTrainedConfig) -> int:
    return ARCHITECTURES[config.model_type].first_position(config)


def encode_tokens(
    encoder: PreTrainedModel, inputs: EncoderInput, observe: Observer | None = None
) -> Tensor:
    """[tokens, width]. `observe` sees the embeddings and then the output of each packed layer."""
    inputs = inputs.to(encoder.embeddings.word_embeddings.weight.device)
    (embedded,) = encoder.embeddings(
        input_ids=inputs.tokens[None],
        token_type_ids=inputs.segments[None],
        position_ids=inputs.positions[None],
    )
    if observe:
        observe(embedded)
    return encode_packed(encoder.encoder, embedded, inputs.packing, observe)


def encode_packed(
    layers: Any, states: Tensor, packing: Packing, observe: Observer | None = None
) -> Tensor:
    """Run an encoder's layers, packed or stock: [tokens, width] in and out."""
    if isinstance(layers, PackedLayers):
        stack = layers.stack()
        inputs = states.to(stack.dtype) if stack.dtype.is_floating_point else states
        return stack(inputs, packing, observe=observe).to(states.dtype)
    blocks = packing.padded().to(states.device)
    rows = take(states, blocks.queries).view(blocks.count, -1, states.shape[1])
    return take(layers(rows, blocks.visible).last_hidden_state.flatten(0, 1), blocks.slots)


def encode_rows(
    model: PreTrainedModel,
    rows: Sequence[Ids],
    observe: Observer | None = None,
    second_segments: Sequence[int] | None = None,
) -> Tensor:
    """[tokens, width] from any encoder. `second_segments` has where BERT's starts in each row."""
    packing, device = Packing.of_sequences([len(row) for row in rows]), model.device
    segments = packing.offsets >= np.repeat(second_segments or packing.lengths, packing.lengths)
    if isinstance(getattr(model, "encoder", None), PackedLayers):
        columns = (joined(rows), packing.offsets + first_position(model.config), segments)
        tokens, positions, types = torch.from_numpy(np.stack(columns))
        return encode_tokens(model, EncoderInput(tokens, positions, types, packing), observe)
    ids, is_token = padded_with_mask(rows, model.config.pad_token_id or 0, device)
    options: dict[str, Any] = {"output_hidden_states": observe is not None}
    if second_segments:
        types = on_device(segments.astype(int), device)
        options["token_type_ids"] = torch.zeros_like(ids).masked_scatter(is_token, types)
    output = model(input_ids=ids, attention_mask=is_token.long(), **options)
    if observe:
        for hidden in output.hidden_states:
            observe(hidden[is_token])
    return output.last_hidden_state[is_token]


def fuse_if_exact(model: PreTrainedModel) -> bool:
    """Give any encoder the engine's layers, if it has a table and they give its own numbers."""
    if not is_encoder(model.config.model_type):
        return False
    with probing(model):
        rows = [tuple(probe_tokens(model)[0].tolist())]
        expected = encode_rows(model, rows)
        with suppress(InputError, AttributeError, RuntimeError):  # It is not built like BERT.
            if agree(encode_rows(fuse_encoder(model), rows), expected):
                return True
    if isinstance(getattr(model, "encoder", None), FusedEncoder):
        model.encoder = model.encoder.stock
    logger.warning("This model differs from its family's usual layers, so it runs more slowly.")
    return False


def pool(values: Tensor, owners: Tensor, count: int, reduce: str) -> Tensor:
    """[tokens, n] -> [count, n] in float32: the `sum`, `mean` or `amax` over each owner's rows."""
    pooled = values.new_zeros(count, values.shape[1], dtype=torch.float32)
    index = owners[:, None].expand_as(values)
    return pooled.scatter_reduce(0, index, values.float(), reduce, include_self=False)


def pool_sequences(states: Tensor, lengths: Sequence[int], mode: str) -> Tensor:
    """One vector for each sequence, in float32. `mode` is `cls`, `mean` or `max`."""
    packing = Packing.of_sequences(lengths)
    if mode == "cls":
        return states[on_device(packing.starts, states.device)].float()
    owners = on_device(packing.owners, states.device)
    return pool(states, owners, len(lengths), "amax" if mode == "max" else "mean")


def lower_encoder_precision(
    name: str, encoder: PreTrainedModel, options: ScoringOptions, score: Score, tolerance: Tolerance
) -> str:
    """Make an encoder with stock layers ready for scoring, and say in which precision.

    Embeddings and whatever reads the encoder keep their precision: they are cheap, and errors
    there count.
    """
    if not (options.fused and is_encoder(encoder.config.model_type)):
        use_onednn(encoder)
        return lower_precision(name, linear_slots(encoder), options.precision, score, tolerance)
    stack = view_of_stack(encoder.encoder, ARCHITECTURES[encoder.config.model_type])
    encoder.encoder = PackedLayers(stack)

    def choose_backend() -> None:
        encoder.encoder = PackedLayers(stack.on_kernels() or stack)

    return lower_precision(name, stack.slots(), options.precision, score, tolerance, choose_backend)
