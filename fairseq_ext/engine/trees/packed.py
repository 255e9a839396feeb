"""Sources and prefix trees, laid end to end for an encoder-decoder on the engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids, joined
from fairseq_ext.engine.packing import Packing, ToSources
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.log_probabilities import Predictions, TextTree


@dataclass(frozen=True)
class PackedTokens(TensorBatch):
    """The input of the encoder or of the decoder."""

    tokens: Tensor
    positions: Tensor
    packing: Packing

    @classmethod
    def of(cls, tokens: np.ndarray, positions: np.ndarray, packing: Packing) -> "PackedTokens":
        return cls(torch.from_numpy(tokens), torch.from_numpy(positions), packing)


@dataclass(frozen=True)
class PackedTrees(TensorBatch):
    source: PackedTokens  # Each source stands once.
    target: PackedTokens
    to_source: ToSources
    predictions: Predictions

    @classmethod
    def of(cls, trees: Sequence[TextTree], *, with_blocks: bool = True) -> "PackedTrees":
        """Our kernels need no blocks."""
        numbers: dict[Ids, int] = {}
        owners = np.array([numbers.setdefault(item.source, len(numbers)) for item in trees])
        sources = Packing.of_sequences([len(source) for source in numbers])
        lengths = np.array([len(item.tree) for item in trees])
        packing = Packing(lengths, 0 * lengths, joined(item.tree.parents for item in trees))
        to_source = ToSources(lengths, sources.starts[owners], sources.lengths[owners])
        if with_blocks:
            sources, packing = sources.with_blocks(), packing.with_blocks()
            to_source = to_source.with_blocks()
        source = PackedTokens.of(joined(numbers), sources.offsets, sources)
        tokens, depths = joined(t.tree.tokens for t in trees), joined(t.tree.depths for t in trees)
        target = PackedTokens.of(tokens, depths, packing)
        return cls(source, target, to_source, Predictions.of(trees, packing.starts))
