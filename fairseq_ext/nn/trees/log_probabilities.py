"""Log-probabilities of texts that were merged into prefix trees, for any left-to-right model."""

from collections.abc import Callable, Sequence
from itertools import chain, groupby
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_ext.nn.batching import (
    Ids,
    Integers,
    largest_first,
    padded,
    padded_batches,
    score_in_batches,
)
from fairseq_ext.nn.cross_entropy import log_normalizers
from fairseq_ext.nn.trees.prefix_tree import PrefixTree, build_trees
from fairseq_ext.nn.trees.rows import Rows

TREE_NODES = 256  # Attention grows with the square of this.

# The ids from the start token to the end token, and how many of them are given, not scored.
Text = tuple[Ids, int]


class TextTree(NamedTuple):
    """The tree's paths are the texts without their last ids."""

    tree: PrefixTree
    texts: Sequence[Text]
    source: Ids = ()  # For a translation model.

    @property
    def size(self) -> int:
        return len(self.tree) + len(self.source)


def text_trees(texts: Sequence[Text], max_nodes: int, source: Ids = ()) -> list[TextTree]:
    """Sort the texts first to share the most. With 0 nodes, each text is a tree of its own."""
    remaining = iter(texts)
    trees = build_trees([ids[:-1] for ids, _ in texts], max_nodes)
    return [TextTree(tree, [next(remaining) for _ in tree.paths], source) for tree in trees]


def tree_rows(batch: Sequence[TextTree]) -> Rows:
    if all(len(item.texts) == 1 for item in batch):  # The model's own mask will do.
        return Rows(padded([item.tree.tokens for item in batch]))
    return Rows.of_trees([item.tree for item in batch])


class TreeModel(Protocol):
    """A left-to-right model, which may also read a source."""

    @property
    def batch_tokens(self) -> int: ...

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        """How large a prefix tree of these texts is best; 0 if the model takes no trees."""

    def log_probabilities(self, trees: Sequence[TextTree]) -> Tensor:
        """[texts] in float32 and in nats, tree after tree."""


@torch.inference_mode()
def score_texts(model: TreeModel, pairs: Sequence[tuple[Ids, Text]]) -> np.ndarray:
    """For each source and text. What the texts of one source share is computed once."""
    if not pairs:
        return np.zeros(0)
    distinct, trees = sorted(set(pairs)), []
    nodes = model.tree_nodes([text for _, text in distinct])
    for source, group in groupby(distinct, key=lambda pair: pair[0]):
        trees += text_trees([text for _, text in group], nodes, source)

    def score(batch: list[TextTree]) -> list[np.ndarray]:
        sums = model.log_probabilities(batch).cpu().double()
        return [part.numpy() for part in sums.split([len(item.texts) for item in batch])]

    sums = score_in_batches(score, trees, [item.size for item in trees], model.batch_tokens)
    scores = dict(zip(distinct, chain.from_iterable(sums), strict=True))
    return np.array([scores[pair] for pair in pairs])


def in_padded_batches(
    run: Callable[[list[TextTree]], Tensor],
    trees: Sequence[TextTree],
    max_tokens: int,
    *,
    as_trees: bool,
) -> Tensor:
    """`log_probabilities` for a model that pads, from `run` on a few rows of one size at a time."""
    if not as_trees:
        trees = [single for item in trees for single in text_trees(item.texts, 0, item.source)]
    sizes = [item.size for item in trees]
    parts: dict[int, Tensor] = {}
    for batch in padded_batches(largest_first(sizes), sizes, max_tokens):
        sums = run([trees[index] for index in batch]).split([len(trees[i].texts) for i in batch])
        parts.update(zip(batch, sums, strict=True))
    return torch.cat([parts[index] for index in range(len(trees))])


class Predictions(NamedTuple):
    """Each is [scored tokens]: the node that predicts it, its id, and the text that it is in."""

    nodes: Tensor
    targets: Tensor
    owners: Tensor

    @classmethod
    def of(cls, trees: Sequence[TextTree], starts: Integers, device: torch.device) -> "Predictions":
        """`starts` has the number of each tree's first node."""
        nodes, targets = [], []
        for item, start in zip(trees, starts, strict=True):
            for path, (ids, given) in zip(item.tree.paths, item.texts, strict=True):
                nodes.append(np.array(path[given - 1 :], dtype=np.int64) + start)
                targets.append(np.array(ids[given:], dtype=np.int64))
        owners = np.repeat(np.arange(len(nodes)), [len(row) for row in nodes])
        columns = (np.concatenate(nodes), np.concatenate(targets), owners)
        return cls(*(torch.from_numpy(column).to(device) for column in columns))

    def sum(self, values: Tensor, trees: Sequence[TextTree]) -> Tensor:
        """[scored tokens] -> [texts]"""
        texts = sum(len(item.texts) for item in trees)
        return values.new_zeros(texts).index_add(0, self.owners, values)


def sum_paths(
    states: Tensor,
    trees: Sequence[TextTree],
    to_logits: Callable[[Tensor], Tensor] = lambda logits: logits,
    step: int = 256,
) -> Tensor:
    """[trees, length, width] -> [texts], from logits that exist for `step` nodes at a time."""
    predictions = Predictions.of(trees, np.arange(len(trees)) * states.shape[1], states.device)
    distinct, rows = predictions.nodes.unique(return_inverse=True)

    def pick(chunk: Tensor, row: Tensor, column: Tensor) -> Tensor:
        logits = to_logits(chunk)
        if logits.requires_grad:
            return logits.float().log_softmax(1)[row, column]
        return logits[row, column] - log_normalizers(logits)[row]

    values = states.new_empty(len(rows), dtype=torch.float32)
    for number, chunk in enumerate(states.flatten(0, 1).index_select(0, distinct).split(step)):
        here = rows // step == number
        arguments = (chunk, rows[here] % step, predictions.targets[here])
        is_learning = torch.is_grad_enabled()  # Then the backward pass makes the logits again.
        values[here] = (
            checkpoint(pick, *arguments, use_reentrant=False) if is_learning else pick(*arguments)
        )
    return predictions.sum(values, trees)
