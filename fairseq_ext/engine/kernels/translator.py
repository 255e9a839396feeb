"""An encoder-decoder on the kernels. It needs nothing of transformers, so it starts at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ext.engine.architectures.table import find
from fairseq_ext.engine.encoder_decoder import (
    CPU_BATCH_TOKENS,
    PACKED_TREE_NODES,
    PackedTranslator,
    PackedTrees,
    Side,
)
from fairseq_ext.engine.kernels.library import required_kernels
from fairseq_ext.engine.kernels.stack import CompiledStack, DistanceBias, EncodedSources, packed
from fairseq_ext.engine.kernels.steps import Norm, Step
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree


@dataclass(frozen=True)
class CompiledSide:
    """The encoder or the decoder, from its embeddings to its last norm."""

    embeddings: Tensor
    scale: float
    positions: Tensor | None
    first_norm: Norm
    distance_bias: Tensor | None  # [heads, distances]. Its ends hold for all that lie further out.
    stack: CompiledStack
    last_norm: Norm

    @classmethod
    def of(cls, stack: CompiledStack, stock: Any, view: PackedTranslator) -> "CompiledSide":
        table, tokens = view.table, stock.embed_tokens
        scale = vars(tokens).get("embed_scale", 1.0) * vars(stock).get("embed_scale", 1.0)
        if (positions := find(stock, table.positions)) is not None:
            positions = positions.detach()[table.first_position(view.model.config) :]
        if (bias := find(stock, table.distance_bias)) is not None:
            length = bias.relative_attention_max_distance + 1
            square = bias.compute_bias(length, length)[0].detach().float()
            bias = torch.cat([square[:, 1:, 0].flip(1), square[:, 0]], dim=1)
        first, last = (Norm.of(find(stock, n)) for n in (table.embedding_norm, table.final_norm))
        return cls(tokens.weight.detach(), float(scale), positions, first, bias, stack, last)

    def __call__(self, side: Side, source: EncodedSources | None) -> Tensor:
        states, bias = self.embeddings[side.tokens].float() * self.scale, None
        if self.positions is not None:
            states += self.positions[side.positions]
        if self.distance_bias is not None:
            reach = self.distance_bias.shape[1] // 2
            distances = torch.arange(-side.longest, side.longest + 1).clamp(-reach, reach)
            bias = DistanceBias(
                self.distance_bias.index_select(1, distances + reach), side.positions
            )
        states = self.stack(self.first_norm(states), side.packing, bias=bias, source=source)
        return self.last_norm(states)


@dataclass(frozen=True)
class CompiledTranslator:
    """A `TreeModel`."""

    encoder: CompiledSide
    decoder: CompiledSide
    output_scale: float
    output: list[Step]

    @classmethod
    def of(cls, view: PackedTranslator) -> "CompiledTranslator | None":
        encoder, decoder, model = *map(CompiledStack.of, (view.encoder, view.decoder)), view.model
        # An adapter on the embeddings is no part of their weight.
        tables = (side.embed_tokens for side in (model.get_encoder(), model.get_decoder()))
        are_plain = all(isinstance(table, nn.Embedding) for table in tables)
        if not (encoder and decoder and view.output.tiles and are_plain):
            return None
        return cls(
            CompiledSide.of(encoder, model.get_encoder(), view),
            CompiledSide.of(decoder, model.get_decoder(), view),
            view.table.output_scale(model.config),
            [Step(first=packed(tile)) for tile in view.output.tiles],
        )

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def batch_tokens(self) -> int:
        return CPU_BATCH_TOKENS

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return PACKED_TREE_NODES

    def lay_out(self, trees: Sequence[TextTree]) -> PackedTrees:
        return PackedTrees.of(trees, with_blocks=False)

    def scoring_slots(self) -> list[Slot]:
        return []

    def log_probabilities(self, batch: PackedTrees) -> Tensor:
        source = EncodedSources(
            self.encoder(batch.source, None), batch.source.packing, batch.owners
        )
        states, predictions = self.decoder(batch.target, source), batch.predictions
        states *= self.output_scale
        kernels = required_kernels()
        return predictions.sum(
            kernels.predict(self.output, states, predictions.targets, predictions.nodes)
        )
