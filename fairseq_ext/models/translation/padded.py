"""Scoring with a translation model's own forward pass, one padded row for each target."""

from collections.abc import Callable

import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees

_FEWEST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 1024, 16_384

# (sources, the source of each row, [rows, length] of tokens) -> [rows, length, vocabulary]
Logits = Callable[[list[Ids], Tensor, Tensor], Tensor]


def padded_batch_tokens(device: torch.device, vocabulary_size: int) -> int:
    """Of sources and targets together."""
    # The logits of a batch are its largest tensor, so the vocabulary decides how many tokens fit.
    logits = size_for(device, on_cpu=1 << 26, for_each_gib=1 << 24)
    return min(max(logits // vocabulary_size, _FEWEST_BATCH_TOKENS), _MOST_BATCH_TOKENS)


def padded_log_probabilities(logits: Logits, batch: PaddedTrees, device: torch.device) -> Tensor:
    """A source is encoded once in a pass."""

    def run(each: PaddedPass) -> Tensor:
        return each.sum_paths(logits(each.sources, each.owners, each.rows.tokens))

    return batch.log_probabilities(run, device)
