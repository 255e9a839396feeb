"""Trees or single texts as padded rows, for a model that runs its own layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids, largest_first, padded, padded_batches
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.transfer import TensorBatch, on_device
from fairseq_ext.engine.trees.log_probabilities import Predictions, TextTree, text_trees
from fairseq_ext.engine.trees.rows import Rows

_FEWEST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 1024, 16_384


def padded_batch_tokens(device: torch.device, words: int) -> int:
    """The size of a pass whose logits all exist at once, and are its largest tensor."""
    logits = size_for(device, on_cpu=1 << 26, for_each_gib=1 << 24)
    return min(max(logits // words, _FEWEST_BATCH_TOKENS), _MOST_BATCH_TOKENS)


@dataclass(frozen=True)
class PaddedPass(TensorBatch):
    rows: Rows
    predictions: Predictions  # Their nodes are counted through `used`.
    used: Tensor  # [nodes], the places in the rows that predict something
    sources: list[Ids]  # Each stands once.
    owners: Tensor  # [rows], the source of each

    @classmethod
    def of(cls, trees: Sequence[TextTree]) -> "PaddedPass":
        if all(len(item.texts) == 1 for item in trees):  # The model's own mask will do.
            rows = Rows(padded([item.tree.tokens for item in trees]))
        else:
            rows = Rows.of_trees([item.tree for item in trees])
        found = Predictions.of(trees, np.arange(len(trees)) * rows.tokens.shape[1])
        used, nodes = found.nodes.unique(return_inverse=True)
        numbers: dict[Ids, int] = {}
        owners = torch.tensor([numbers.setdefault(item.source, len(numbers)) for item in trees])
        return cls(rows, replace(found, nodes=nodes), used, list(numbers), owners)

    def sum_paths(self, states: Tensor, output: OutputLayer | None = None) -> Tensor:
        """[rows, length, width] -> [texts]. Without an `output`, the states are logits already."""
        output = output or OutputLayer(lambda logits: logits, states.shape[-1])
        used, predictions = states.flatten(0, 1).index_select(0, self.used), self.predictions
        return predictions.sum(output(used, predictions.targets, predictions.nodes))


@dataclass(frozen=True)
class PaddedTrees:
    """A few rows of like size in each pass."""

    passes: list[PaddedPass]
    places: np.ndarray  # [texts], where each is in the passes' joined outputs

    @classmethod
    def of(cls, trees: Sequence[TextTree], max_tokens: int, *, as_trees: bool) -> "PaddedTrees":
        if not as_trees:
            trees = [single for item in trees for single in text_trees(item.texts, 0, item.source)]
        sizes = [item.size for item in trees]
        order = largest_first(sizes)
        groups = padded_batches(order, sizes, max_tokens)
        owners = order.repeat([len(trees[index].texts) for index in order])
        passes = [PaddedPass.of([trees[index] for index in group]) for group in groups]
        return cls(passes, np.argsort(owners, kind="stable"))

    def log_probabilities(
        self, run: Callable[[PaddedPass], Tensor], device: torch.device
    ) -> Tensor:
        sums = torch.cat([run(each.to(device)) for each in self.passes])
        return sums.index_select(0, on_device(self.places, device))
