"""Lists as the prefix trees in which a translation model or a causal LM scores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from fairseq_ext.engine.tokens import unknown_token_faults
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.log_probabilities import (
    TREE_NODES,
    PairReader,
    Text,
    TextTree,
    text_trees,
)
from fairseq_ext.engine.trees.packed import PackedTrees
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.training.reranking.network import ListLayout, TokenizedList


@dataclass(frozen=True)
class TreeBatch(TensorBatch):
    trees: list[TextTree]
    packed: PackedTrees | None  # The same trees, for a model that is likely to read them so.
    paths: Tensor  # [hypotheses], the text of each, counted through the trees
    lengths: Tensor  # [hypotheses], how many of its tokens are scored


class TreeLayout(ListLayout):
    """A tokenized hypothesis is the number of its ids that are given, and then its ids."""

    needs_source = gives_log_probabilities = True

    def __init__(self, fingerprint: str, reader: PairReader, packs: bool) -> None:
        self.fingerprint, self.reader, self.packs = fingerprint, reader, packs

    def __getstate__(self) -> dict[str, object]:
        return {"packs": self.packs}  # Data workers only collate.

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        items = []
        for nbest in lists:
            texts, cut = self.reader.read([(nbest.source or "", text) for text in nbest.texts])
            hypotheses = [(given, *ids) for _, (ids, given) in texts]
            items.append(TokenizedList(texts[0][0], hypotheses, cut))
        return items

    def faults(self, items: Sequence[TokenizedList]) -> list[str]:
        texts = [text for item in items for text in _texts(item)]
        sources = [i.source for i in items]
        inputs = chain(sources, (ids[1:given] for ids, given in texts))
        outputs = (ids[given:] for ids, given in texts)
        self.reader.check_languages(sources)
        return unknown_token_faults(inputs, outputs, self.reader.unknown_id)

    def count_tokens(self, item: TokenizedList) -> int:
        return sum(tree.size for tree in self._trees(item, None))

    def collate(
        self, items: Sequence[TokenizedList], max_hypotheses: int | None = None
    ) -> TreeBatch:
        trees: list[TextTree] = []
        paths, lengths, count = [], [], 0
        for item in items:
            own = self._trees(item, max_hypotheses)
            numbers = {t: i for i, t in enumerate(chain(*(tree.texts for tree in own)), count)}
            texts = _texts(item)
            paths += [numbers[text] for text in texts]
            lengths += [max(len(ids) - given, 1) for ids, given in texts]
            trees += own
            count += len(numbers)
        packed = PackedTrees.of(trees) if self.packs else None
        return TreeBatch(trees, packed, torch.tensor(paths), torch.tensor(lengths))

    def _trees(self, item: TokenizedList, max_hypotheses: int | None) -> list[TextTree]:
        texts = sorted(set(_texts(item)))
        nodes = max([2 * TREE_NODES, *(4 * len(ids) for ids, _ in texts)])
        step = max_hypotheses or len(texts) or 1
        groups = (texts[first : first + step] for first in range(0, len(texts), step))
        return [tree for group in groups for tree in text_trees(group, nodes, tuple(item.source))]


def _texts(item: TokenizedList) -> list[Text]:
    return [(tuple(ids), given) for given, *ids in item.hypotheses]
