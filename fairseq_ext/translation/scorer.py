"""Log-probabilities under a translation model, in either direction."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import Ids, score_in_batches
from fairseq_ext.nn.trees.log_probabilities import TextTree, sum_paths, text_trees, tree_rows
from fairseq_ext.nn.trees.rows import Rows
from fairseq_ext.rerank.scorer import Scorer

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


class TranslationScorer(Scorer):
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
    given, nodes = 1 + (model.forced_id is not None), model.tree_nodes(targets)
    pairs = [(s, ((model.start_id, *t), given)) for s, t in zip(sources, targets, strict=True)]
    distinct, trees = sorted(set(pairs)), []
    for source, group in groupby(distinct, key=lambda pair: pair[0]):
        trees += text_trees([text for _, text in group], nodes, source)

    def score(batch: list[TextTree]) -> list[np.ndarray]:
        numbers: dict[Ids, int] = {}
        owners = torch.tensor([numbers.setdefault(item.source, len(numbers)) for item in batch])
        rows = tree_rows(batch).to(model.device)
        return sum_paths(model.logits(list(numbers), owners.to(model.device), rows), batch)

    sizes = [max(len(item.tree), len(item.source)) for item in trees]
    sums = score_in_batches(score, trees, sizes, _batch_tokens(model))
    scores = dict(zip(distinct, chain.from_iterable(sums), strict=True))
    return np.array([scores[pair] for pair in pairs])


def _batch_tokens(model: TranslationModel) -> int:
    logits = _CPU_BATCH_LOGITS if model.device.type == "cpu" else _GPU_BATCH_LOGITS
    return min(max(logits // model.vocabulary_size, _FEWEST_BATCH_TOKENS), _MOST_BATCH_TOKENS)
