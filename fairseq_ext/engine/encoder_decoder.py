"""An encoder-decoder over packed tokens, for training, scoring and the search.

Nothing is padded outside attention, each source is encoded once, and the decoder reads prefix
trees. The residual stream is float32 at any precision, because T5's grows too large for less.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fairseq_ext.engine.attention import DistanceBias, Heads, with_dropout
from fairseq_ext.engine.kernels.output_layer import KernelOutputLayer
from fairseq_ext.engine.kernels.weights import Linear, PackedLinear, packed_norm
from fairseq_ext.engine.key_cache import KeyCache
from fairseq_ext.engine.layers import AttentionBlock, Layer, Source, Stack
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.norm import Norm, Normalize
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.packing import Layout
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree
from fairseq_ext.engine.trees.packed import PackedTrees

PACKED_TREE_NODES = 1024  # Finding which nodes see which grows with the square of this.


def packed_batch_tokens(device: torch.device) -> int:
    return size_for(device, on_cpu=2048, for_each_gib=1024)


@dataclass(frozen=True)
class Lookup:
    """Embeddings without their module, so that they can be stored."""

    weight: Tensor

    def __call__(self, tokens: Tensor) -> Tensor:
        return self.weight.index_select(0, tokens)


@dataclass(frozen=True, kw_only=True)
class Half:
    """The encoder or the decoder, from its embeddings to its last norm."""

    embed: Callable[[Tensor], Tensor]
    scale: float
    positions: Tensor | None  # A row for each, from `first_position` on.
    first_position: int
    first_norm: Normalize | None
    dropout: float
    distance_bias: Tensor | None  # The table of a `DistanceBias`.
    stack: Stack
    last_norm: Normalize | None
    last_dropout: float

    def __call__(
        self,
        tokens: Tensor,
        positions: Tensor,
        layout: Layout,
        source: Source | None = None,
        cache: KeyCache | None = None,
    ) -> Tensor:
        """[tokens] -> [tokens, width]"""
        states, bias = self.embed(tokens).float() * self.scale, None
        if self.positions is not None:
            states = states + self.positions.index_select(0, positions + self.first_position)
        if self.first_norm:
            states = self.first_norm(states)
        if self.distance_bias is not None:
            of_keys = cache.positions if cache else positions
            bias = DistanceBias(self.distance_bias, positions, of_keys)
        states = with_dropout(states, self.dropout)
        states = self.stack(states, layout, bias=bias, source=source, cache=cache)
        return with_dropout(self.last_norm(states) if self.last_norm else states, self.last_dropout)

    def on_kernels(self, *, even_in_fp32: bool) -> "Half | None":
        """Pack this half for the kernels, or return None, as for embeddings with an adapter."""
        embed, norms = self.embed, (self.first_norm, self.last_norm)
        if not (isinstance(embed, nn.Embedding) and all(isinstance(n, Norm | None) for n in norms)):
            return None
        if not (stack := self.stack.on_kernels(even_in_fp32=even_in_fp32)):
            return None
        first, last = (packed_norm(norm) if isinstance(norm, Norm) else None for norm in norms)
        return replace(
            self,
            embed=Lookup(embed.weight.detach()),
            scale=self.scale * float(vars(embed).get("embed_scale", 1.0)),
            positions=None if self.positions is None else self.positions.detach(),
            first_norm=first,
            distance_bias=None if self.distance_bias is None else self.distance_bias.detach(),
            stack=stack,
            last_norm=last,
        )


@dataclass(frozen=True)
class PackedTranslator:
    """A translation model over packed trees. On the kernels it needs nothing of transformers."""

    encoder: Half | None  # A language model has none, and ignores its sources.
    decoder: Half
    output_scale: float
    output: OutputLayer | KernelOutputLayer

    @property
    def members(self) -> list["PackedTranslator"]:
        """The model as the only member of an `Ensemble`."""
        return [self]

    @property
    def is_on_kernels(self) -> bool:
        return self.decoder.stack.is_on_kernels

    @property
    def device(self) -> torch.device:
        return self.output.device

    @property
    def batch_tokens(self) -> int:
        return packed_batch_tokens(self.device)

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return PACKED_TREE_NODES

    def lay_out(self, trees: Sequence[TextTree]) -> PackedTrees:
        return PackedTrees.of(trees, with_blocks=not self.is_on_kernels)

    def log_probabilities(self, batch: PackedTrees) -> Tensor:
        batch = batch.to(self.device)
        return batch.predictions.sum(self.of_each_token(batch))

    def of_each_token(self, batch: PackedTrees) -> Tensor:
        """[scored tokens], their log-probabilities, text after text."""
        batch = batch.to(self.device)
        source, target, predictions = batch.source, batch.target, batch.predictions
        to_source = None
        if self.encoder:
            encoded = self.encoder(source.tokens, source.positions, source.packing)
            to_source = Source(encoded, batch.to_source)
        states = self.decoder(target.tokens, target.positions, target.packing, to_source)
        return self.output(states * self.output_scale, predictions.targets, predictions.nodes)

    def scoring_slots(self) -> list[Slot]:
        if isinstance(self.output, KernelOutputLayer):
            return []
        halves = filter(None, (self.encoder, self.decoder))
        return [*(slot for half in halves for slot in half.stack.slots()), *self.output.slots()]

    def on_kernels(self, *, even_in_fp32: bool = False) -> "PackedTranslator | None":
        """Pack the model for the kernels in its slots' precision, or return None if they cannot."""
        if isinstance(self.output, KernelOutputLayer):
            return self
        if not self.output.tiles:
            return None
        if not (decoder := self.decoder.on_kernels(even_in_fp32=even_in_fp32)):
            return None
        encoder = self.encoder and self.encoder.on_kernels(even_in_fp32=even_in_fp32)
        if self.encoder and not encoder:
            return None
        return PackedTranslator(encoder, decoder, self.output_scale, self.output.on_kernels())


# All that one on the kernels is made of, beside tensors and plain values.
STORED_KINDS = (
    *(PackedTranslator, Half, Lookup, Norm, Stack, Layer, AttentionBlock, Heads),
    *(PackedLinear, Linear, KernelOutputLayer),
)
