"""Scoring with a translation model's own forward pass, one padded row for each target."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fairseq_ext.nn.batching import Ids, padded
from fairseq_ext.nn.trees.log_probabilities import TextTree, in_padded_batches, sum_paths

# The logits of a batch are its largest tensor, so the vocabulary decides how many tokens fit.
_CPU_BATCH_LOGITS, _GPU_BATCH_LOGITS = 1 << 26, 1 << 29
_FEWEST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 1024, 16_384

# (sources, the source of each row, [rows, length] of tokens) -> [rows, length, vocabulary]
Logits = Callable[[list[Ids], Tensor, Tensor], Tensor]


def padded_batch_tokens(device: torch.device, vocabulary_size: int) -> int:
    """Of sources and targets together."""
    logits = _CPU_BATCH_LOGITS if device.type == "cpu" else _GPU_BATCH_LOGITS
    return min(max(logits // vocabulary_size, _FEWEST_BATCH_TOKENS), _MOST_BATCH_TOKENS)


def padded_log_probabilities(
    logits: Logits, trees: Sequence[TextTree], device: torch.device, vocabulary_size: int
) -> Tensor:
    """A source is encoded once in a batch."""

    def run(batch: list[TextTree]) -> Tensor:
        numbers: dict[Ids, int] = {}
        owners = torch.tensor([numbers.setdefault(item.source, len(numbers)) for item in batch])
        tokens = padded([item.tree.tokens for item in batch])
        return sum_paths(logits(list(numbers), owners.to(device), tokens.to(device)), batch)

    max_tokens = padded_batch_tokens(device, vocabulary_size)
    return in_padded_batches(run, trees, max_tokens, as_trees=False)
