"""Log-probabilities of texts that were merged into prefix trees, for any left-to-right model."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.nn.cross_entropy import log_normalizers
from fairseq_ext.nn.prefix_tree import PrefixTree

TREE_NODES = 256  # Attention grows with the square of this.

# The ids from the start token to the end token, and how many of them are given, not scored.
Text = tuple[tuple[int, ...], int]


def sum_paths(
    states: Tensor,
    trees: Sequence[PrefixTree],
    texts: Sequence[Text],
    to_logits: Callable[[Tensor], Tensor] = lambda logits: logits,
    step: int = 256,
) -> np.ndarray:
    """The log-probability of each text, from logits made `step` nodes at a time.

    `states` is [trees, length, width]. The trees' paths are the texts without their last ids.
    """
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
    return np.bincount(owners, values.cpu().numpy(), minlength=len(texts))
