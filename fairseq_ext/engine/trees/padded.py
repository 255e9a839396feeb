"""Trees or single texts as padded rows, for a model that runs its own layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_ext.engine.batching import Ids, largest_first, padded, padded_batches
from fairseq_ext.engine.cross_entropy import log_normalizers
from fairseq_ext.engine.transfer import TensorBatch, on_device
from fairseq_ext.engine.trees.log_probabilities import Predictions, TextTree, text_trees
from fairseq_ext.engine.trees.rows import Rows


@dataclass(frozen=True)
class PaddedPass(TensorBatch):
    rows: Rows
    predictions: Predictions  # In the order of their nodes, which are counted through `used`.
    used: Tensor  # [nodes], the places in the rows that predict something
    bounds: np.ndarray  # [nodes + 1], where each node's predictions start
    sources: list[Ids]  # Each stands once.
    owners: Tensor  # [rows], the source of each

    @classmethod
    def of(cls, trees: Sequence[TextTree]) -> "PaddedPass":
        if all(len(item.texts) == 1 for item in trees):  # The model's own mask will do.
            rows = Rows(padded([item.tree.tokens for item in trees]))
        else:
            rows = Rows.of_trees([item.tree for item in trees])
        found = Predictions.of(trees, np.arange(len(trees)) * rows.tokens.shape[1])
        nodes, order = found.nodes.sort(stable=True)
        used, nodes, counts = nodes.unique_consecutive(return_inverse=True, return_counts=True)
        predictions = Predictions(nodes, found.targets[order], found.owners[order], found.texts)
        numbers: dict[Ids, int] = {}
        owners = torch.tensor([numbers.setdefault(item.source, len(numbers)) for item in trees])
        return cls(rows, predictions, used, np.append(0, counts.cumsum(0)), list(numbers), owners)

    def sum_paths(
        self,
        states: Tensor,
        to_logits: Callable[[Tensor], Tensor] = lambda logits: logits,
        step: int = 256,
    ) -> Tensor:
        """[rows, length, width] -> [texts], from logits that exist for `step` nodes at a time."""

        def pick(chunk: Tensor, row: Tensor, column: Tensor) -> Tensor:
            logits = to_logits(chunk)
            if logits.requires_grad:
                return logits.float().log_softmax(1)[row, column]
            return logits[row, column] - log_normalizers(logits)[row]

        values, predictions = [], self.predictions
        for number, chunk in enumerate(states.flatten(0, 1).index_select(0, self.used).split(step)):
            here = slice(self.bounds[number * step], self.bounds[number * step + len(chunk)])
            arguments = (chunk, predictions.nodes[here] % step, predictions.targets[here])
            if torch.is_grad_enabled():  # Then the backward pass makes the logits again.
                values.append(checkpoint(pick, *arguments, use_reentrant=False))
            else:
                values.append(pick(*arguments))
        return predictions.sum(torch.cat(values))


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
