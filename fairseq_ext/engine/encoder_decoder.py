"""An encoder-decoder over packed tokens, computed from the stock model's own modules.

Nothing is padded outside attention, each source is encoded once, and the decoder reads prefix
trees. The residual stream is float32 at any precision, because T5's grows too large for less.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.engine.architectures.table import find
from fairseq_ext.engine.attention import with_dropout
from fairseq_ext.engine.batching import Ids, joined
from fairseq_ext.engine.layers import Source, Stack, dropout_rate, normalize
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.packing import Blocks, Packing, take
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.log_probabilities import Predictions, TextTree

if TYPE_CHECKING:
    from transformers import PreTrainedModel

PACKED_TREE_NODES = 1024  # Finding which nodes see which grows with the square of this.
CPU_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Side(TensorBatch):
    """The input of the encoder or of the decoder."""

    tokens: Tensor
    positions: Tensor
    packing: Packing
    longest: int

    @classmethod
    def of(cls, tokens: np.ndarray, positions: np.ndarray, packing: Packing) -> "Side":
        longest = int(positions.max()) + 1
        return cls(torch.from_numpy(tokens), torch.from_numpy(positions), packing, longest)


@dataclass(frozen=True)
class PackedTrees(TensorBatch):
    """Sources and prefix trees, laid end to end."""

    source: Side  # Each source stands once.
    target: Side
    owners: np.ndarray  # [trees], the source of each
    to_source: Blocks | None  # Each tree's nodes, and the tokens of its source.
    predictions: Predictions

    @classmethod
    def of(cls, trees: Sequence[TextTree], *, with_blocks: bool = True) -> "PackedTrees":
        """Our kernels need no blocks."""
        numbers: dict[Ids, int] = {}
        owners = np.array([numbers.setdefault(item.source, len(numbers)) for item in trees])
        sources, to_source = Packing.of_sequences([len(source) for source in numbers]), None
        lengths = np.array([len(item.tree) for item in trees])
        packing = Packing(lengths, 0 * lengths, joined(item.tree.parents for item in trees))
        if with_blocks:
            rows, chosen = Blocks.of_sequences(sources.lengths), torch.from_numpy(owners)
            assert rows.keys is not None and rows.visible is not None
            keys = rows.keys.view(len(numbers), -1)[chosen].flatten()
            to_source = replace(
                Blocks.of_sequences(lengths), keys=keys, visible=rows.visible[chosen]
            )
            sources, packing = replace(sources, prepared=rows), packing.with_blocks()
        source = Side.of(joined(numbers), sources.offsets, sources)
        tokens, depths = joined(t.tree.tokens for t in trees), joined(t.tree.depths for t in trees)
        target = Side.of(tokens, depths, packing)
        return cls(source, target, owners, to_source, Predictions.of(trees, packing.starts))


class PackedTranslator:
    """A view of the model as it is now. `shortlist` has the ids that its softmax runs over."""

    def __init__(self, model: "PreTrainedModel", shortlist: Tensor | None = None) -> None:
        self.model, self.table = model, ARCHITECTURES[model.config.model_type]
        self.encoder = Stack(model.get_encoder(), self.table)
        self.decoder = Stack(model.get_decoder(), self.table)
        head, bias = model.get_output_embeddings(), find(model, "final_logits_bias.0")
        self.output = OutputLayer(head, len(head.weight), bias, shortlist)

    def slots(self) -> list[Slot]:
        return [*self.encoder.slots(), *self.decoder.slots(), *self.output.slots()]

    def __call__(self, batch: PackedTrees) -> Tensor:
        """The log-probability of each text, tree after tree."""
        model, predictions = self.model, batch.predictions
        encoded = self._run(self.encoder, model.get_encoder(), batch.source, None)
        assert batch.to_source is not None
        source = Source(encoded, batch.to_source)
        states = self._run(self.decoder, model.get_decoder(), batch.target, source)
        states = states * self.table.output_scale(model.config)
        return predictions.sum(self.output(states, predictions.targets, predictions.nodes))

    def _run(self, stack: Stack, stock: Any, side: Side, source: Source | None) -> Tensor:
        """The encoder or the decoder, from its embeddings to its last norm: [tokens, width]"""
        table = self.table
        states = stock.embed_tokens(side.tokens).float() * vars(stock).get("embed_scale", 1.0)
        if (rows := find(stock, table.positions)) is not None:
            rows = rows if table.positions_learn else rows.detach()
            first = table.first_position(self.model.config)
            states = states + rows.index_select(0, side.positions + first)
        if norm := find(stock, table.embedding_norm):
            states = normalize(norm, states)
        states = with_dropout(states, dropout_rate(stock, "dropout"))
        bias = (
            _distance_bias(module, side) if (module := find(stock, table.distance_bias)) else None
        )
        states = stack(states, side.packing.blocks(), bias=bias, source=source)
        if norm := find(stock, table.final_norm):
            states = normalize(norm, states)
        return with_dropout(states, dropout_rate(stock, table.final_dropout))


def _distance_bias(attention: Any, side: Side) -> Tensor:
    """[blocks, heads, Q, K]: T5's bias for the distance between a query and a key."""
    blocks, longest = side.packing.blocks(), side.longest
    by_positions = attention.compute_bias(longest, longest)[0].flatten(1)  # [heads, pairs]
    queries, keys = (
        take(side.positions, index).view(blocks.count, -1)
        for index in (blocks.queries, blocks.keys)
    )
    pairs = queries[:, :, None] * longest + keys[:, None]
    bias = by_positions.index_select(1, pairs.flatten()).view(-1, *pairs.shape)
    return bias.transpose(0, 1).contiguous()
