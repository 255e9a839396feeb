"""Log-probabilities of texts that were merged into prefix trees, for any left-to-right model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.nn.batching import padded
from fairseq_ext.nn.cross_entropy import log_normalizers
from fairseq_ext.nn.trees.prefix_tree import PrefixTree, build_trees
from fairseq_ext.nn.trees.rows import Rows

TREE_NODES = 256  # Attention grows with the square of this.

# The ids from the start token to the end token, and how many of them are given, not scored.
Text = tuple[tuple[int, ...], int]


class TextTree(NamedTuple):
    """The tree's paths are the texts without their last ids."""

    tree: PrefixTree
    texts: Sequence[Text]
    source: tuple[int, ...] = ()  # For a translation model.


def text_trees(
    texts: Sequence[Text], max_nodes: int, source: tuple[int, ...] = ()
) -> list[TextTree]:
    """Sort the texts first to share the most. With 0 nodes, each text is a tree of its own."""
    remaining = iter(texts)
    trees = build_trees([ids[:-1] for ids, _ in texts], max_nodes)
    return [TextTree(tree, [next(remaining) for _ in tree.paths], source) for tree in trees]


def tree_rows(batch: Sequence[TextTree]) -> Rows:
    if all(len(item.texts) == 1 for item in batch):  # The model's own mask will do.
        return Rows(padded([item.tree.tokens for item in batch]))
    return Rows.of_trees([item.tree for item in batch])


def sum_paths(
    states: Tensor,
    batch: Sequence[TextTree],
    to_logits: Callable[[Tensor], Tensor] = lambda logits: logits,
    step: int = 256,
) -> list[np.ndarray]:
    """The log-probabilities of each tree's texts, from logits made `step` nodes at a time.

    `states` is [trees, length, width].
    """
    trees, texts = [item.tree for item in batch], [text for item in batch for text in item.texts]
    paths = [np.add(p, row * states.shape[1]) for row, t in enumerate(trees) for p in t.paths]
    nodes = np.concatenate([p[given - 1 :] for p, (_, given) in zip(paths, texts, strict=True)])
    targets = np.concatenate([np.array(ids[given:], dtype=np.int64) for ids, given in texts])
    owners = np.repeat(np.arange(len(texts)), [len(ids) - given for ids, given in texts])

    states = states.flatten(0, 1)
    distinct, rows = torch.from_numpy(nodes).to(states.device).unique(return_inverse=True)
    columns = torch.from_numpy(targets).to(states.device)
    values = states.new_empty(len(nodes), dtype=torch.float32)
    for first in range(0, len(distinct), step):
        logits = to_logits(states[distinct[first : first + step]])
        here = (rows >= first) & (rows < first + step)
        row = rows[here] - first
        values[here] = logits[row, columns[here]] - log_normalizers(logits)[row]
    sums = np.bincount(owners, values.cpu().numpy(), minlength=len(texts))
    return np.split(sums, np.cumsum([len(item.texts) for item in batch[:-1]], dtype=int))
