"""Sources and prefix trees laid end to end, as the packed encoder-decoder reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids, joined
from fairseq_ext.engine.packing import Blocks, Packing
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.log_probabilities import Predictions, TextTree


@dataclass(frozen=True)
class Side(TensorBatch):
    """The input of the encoder or of the decoder."""

    tokens: Tensor
    positions: Tensor
    blocks: Blocks
    longest: int

    @classmethod
    def of(cls, tokens: np.ndarray, positions: np.ndarray, blocks: Blocks) -> "Side":
        longest = int(positions.max()) + 1
        return cls(torch.from_numpy(tokens), torch.from_numpy(positions), blocks, longest)


@dataclass(frozen=True)
class PackedTrees(TensorBatch):
    source: Side  # Each source stands once.
    target: Side
    to_source: Blocks  # Each tree's nodes, and the tokens of its source.
    predictions: Predictions

    @classmethod
    def of(cls, trees: Sequence[TextTree]) -> "PackedTrees":
        numbers: dict[Ids, int] = {}
        owners = [numbers.setdefault(item.source, len(numbers)) for item in trees]
        rows = Blocks.of_sequences(np.array([len(source) for source in numbers]))
        source = Side.of(joined(numbers), joined(range(len(each)) for each in numbers), rows)

        lengths = np.array([len(item.tree) for item in trees])
        packing = Packing(lengths, 0 * lengths, joined(item.tree.parents for item in trees))
        tokens, depths = joined(t.tree.tokens for t in trees), joined(t.tree.depths for t in trees)
        assert rows.keys is not None and rows.visible is not None
        to_source = replace(
            Blocks.of_sequences(lengths),
            keys=rows.keys.view(len(numbers), -1)[owners].flatten(),
            visible=rows.visible[owners],
            offsets=None,
        )
        target = Side.of(tokens, depths, packing.blocks())
        return cls(source, target, to_source, Predictions.of(trees, packing.starts))
