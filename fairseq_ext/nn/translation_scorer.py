"""Log-probabilities under a translation model, in either direction."""

from collections.abc import Sequence
from itertools import groupby
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import Ids, largest_first, padded, padded_batches
from fairseq_ext.nn.prefix_tree import PrefixTree, build_trees
from fairseq_ext.nn.rows import Rows
from fairseq_ext.nn.tree_scoring import sum_paths

# The logits of a batch are its largest tensor, so the vocabulary decides how many tokens fit.
_CPU_BATCH_LOGITS, _GPU_BATCH_LOGITS = 1 << 25, 1 << 28
_FEWEST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 512, 8192


class TranslationModel(Protocol):
    device: torch.device
    vocabulary_size: int
    start_id: int  # The decoder's first input.
    forced_id: int | None  # A token that every target begins with, and that is not scored.

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        """Token ids, with the end of the sentence."""

    def tree_nodes(self, targets: list[Ids]) -> int:
        """How large a prefix tree of these targets may be; 0 if the model takes no trees."""

    def logits(self, sources: list[Ids], owners: Tensor, rows: Rows) -> Tensor:
        """[rows, length, vocabulary], each row given `sources[owners[row]]`."""


class TranslationScorer:
    """log P(hypothesis | source), or with `reverse` log P(source | hypothesis), in nats."""

    needs_source = True

    def __init__(self, model: TranslationModel, *, reverse: bool = False) -> None:
        self.model, self.reverse = model, reverse

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        step = -1 if self.reverse else 1
        pairs = [[(nbest.source or "", text)[::step] for text in nbest.texts] for nbest in lists]
        distinct = list(dict.fromkeys(pair for group in pairs for pair in group))
        sources = self._encode([pair[0] for pair in distinct], as_target=False)
        targets = self._encode([pair[1] for pair in distinct], as_target=True)
        scores = dict(zip(distinct, score_pairs(self.model, sources, targets), strict=True))
        return [np.array([scores[pair] for pair in group]) for group in pairs]

    def _encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        distinct = list(dict.fromkeys(texts))
        encoded = self.model.encode(distinct, as_target=as_target) if texts else []
        ids = dict(zip(distinct, encoded, strict=True))
        return [ids[text] for text in texts]


@torch.inference_mode()
def score_pairs(model: TranslationModel, sources: list[Ids], targets: list[Ids]) -> np.ndarray:
    """A source is encoded once in a batch, and a beginning that its targets share decoded once."""
    given, scores = 1 + (model.forced_id is not None), np.zeros(len(sources))
    texts = [((model.start_id, *target), given) for target in targets]
    trees = _trees(sources, [ids[:-1] for ids, _ in texts], model.tree_nodes(targets))
    sizes = [max(len(tree), len(sources[pairs[0]])) for tree, pairs in trees]
    for batch in padded_batches(largest_first(sizes), sizes, _batch_tokens(model)):
        group, members = [trees[i][0] for i in batch], [p for i in batch for p in trees[i][1]]
        distinct: dict[Ids, int] = {}
        owners = [distinct.setdefault(sources[trees[i][1][0]], len(distinct)) for i in batch]
        is_plain = len(group) == len(members)
        rows = Rows(padded([t.tokens for t in group])) if is_plain else Rows.of_trees(group)
        logits = model.logits(
            list(distinct), torch.tensor(owners, device=model.device), rows.to(model.device)
        )
        scores[members] = sum_paths(logits, group, [texts[pair] for pair in members])
    return scores


def _trees(
    sources: list[Ids], inputs: list[Ids], max_nodes: int
) -> list[tuple[PrefixTree, list[int]]]:
    """Each tree has one source, and comes with the pairs that its paths stand for."""
    order = sorted(range(len(sources)), key=lambda pair: (sources[pair], inputs[pair]))
    remaining = iter(order)
    return [
        (tree, [next(remaining) for _ in tree.paths])
        for _, pairs in groupby(order, key=sources.__getitem__)
        for tree in build_trees([inputs[pair] for pair in pairs], max_nodes)
    ]


def _batch_tokens(model: TranslationModel) -> int:
    logits = _CPU_BATCH_LOGITS if model.device.type == "cpu" else _GPU_BATCH_LOGITS
    return min(max(logits // model.vocabulary_size, _FEWEST_BATCH_TOKENS), _MOST_BATCH_TOKENS)
