"""A batch as a left-to-right model takes it: rows of tokens, padded at their ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import padded
from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.prefix_tree import PrefixTree

IGNORED = -100  # The target of a token that predicts nothing, as in transformers.


@dataclass(frozen=True)
class Rows(TensorBatch):
    """Without `positions`, each row is one sequence. No token sees padding, which comes last."""

    tokens: Tensor  # [rows, length]
    positions: Tensor | None = None  # [rows, length]
    visible: Tensor | None = None  # [rows, 1, length, length]

    @classmethod
    def of_documents(cls, tokens: Tensor, positions: Tensor) -> "Rows":
        """Wherever the position is 0, a document starts that sees nothing before it."""
        slots = torch.arange(tokens.shape[1], device=tokens.device)
        first = (slots - positions)[:, None, :, None]
        return cls(tokens, positions, (slots <= slots[:, None]) & (slots >= first))

    @classmethod
    def of_trees(cls, trees: Sequence[PrefixTree]) -> "Rows":
        lengths = np.array([len(tree) for tree in trees])
        parents = np.concatenate([tree.parents for tree in trees])
        return cls(
            padded([tree.tokens for tree in trees]),
            padded([tree.depths for tree in trees]),
            Packing(lengths, np.zeros_like(lengths), parents).padded().visible,
        )


def labelled_places(targets: Tensor) -> Tensor:
    return (targets.flatten() != IGNORED).nonzero()[:, 0]
