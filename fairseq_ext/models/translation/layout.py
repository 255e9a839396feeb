"""Lists as the prefix trees in which a translation model or a causal LM scores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise

import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids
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

Pair = tuple[Ids, Text]


@dataclass(frozen=True)
class TreeBatch(TensorBatch):
    trees: list[TextTree]
    packed: PackedTrees | None  # The same trees, for a model that is likely to read them so.
    paths: Tensor  # [segments], the text of each, counted through the trees
    owners: Tensor  # [segments], the hypothesis that each is a part of
    lengths: Tensor  # [hypotheses], how many of its tokens are scored

    def means(self, sums: Tensor) -> Tensor:
        """Turn the trees' sums, [texts], into mean token log-probabilities, [hypotheses]."""
        totals = sums.new_zeros(len(self.lengths)).index_add(0, self.owners, sums[self.paths])
        return totals / self.lengths


class TreeLayout(ListLayout):
    """Tokenizes lists, and collates them into prefix trees.

    A tokenized text is a row of segments, each led by the complement of its source's number. In a
    hypothesis, that is followed by the number of its ids that are given, and then its ids.
    """

    needs_source = gives_log_probabilities = True

    def __init__(self, fingerprint: str, reader: PairReader, packs: bool) -> None:
        self.fingerprint, self.reader, self.packs = fingerprint, reader, packs

    def __getstate__(self) -> dict[str, object]:
        return {"packs": self.packs}  # Data workers only collate.

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        items = []
        for nbest in lists:
            parts = self.reader.pairs(nbest)
            texts, cut = self.reader.read([pair for own in parts for pair in own])
            sources = {ids: ~number for number, ids in enumerate(dict(texts))}
            rows = ((sources[source], given, *ids) for source, (ids, given) in texts)
            hypotheses = [[each for _ in own for each in next(rows)] for own in parts]
            source = [each for ids, lead in sources.items() for each in (lead, *ids)]
            items.append(TokenizedList(source, hypotheses, cut))
        return items

    def faults(self, items: Sequence[TokenizedList]) -> list[str]:
        pairs = [pair for item in items for own in _pairs(item) for pair in own]
        sources = [ids for item in items for _, ids in _segments(item.source)]
        inputs = chain(sources, (ids[1:given] for _, (ids, given) in pairs))
        outputs = (ids[given:] for _, (ids, given) in pairs)
        self.reader.check_languages(sources)
        return unknown_token_faults(inputs, outputs, self.reader.unknown_id)

    def count_tokens(self, item: TokenizedList) -> int:
        return sum(tree.size for tree in _trees(_pairs(item), None))

    def collate(
        self, items: Sequence[TokenizedList], max_hypotheses: int | None = None
    ) -> TreeBatch:
        trees: list[TextTree] = []
        lengths: list[int] = []
        paths, owners, count = [], [], 0
        for hypotheses in map(_pairs, items):
            own = _trees(hypotheses, max_hypotheses)
            scored = ((tree.source, text) for tree in own for text in tree.texts)
            numbers = {pair: number for number, pair in enumerate(scored, count)}
            for pairs in hypotheses:
                paths += [numbers[pair] for pair in pairs]
                owners += [len(lengths)] * len(pairs)
                lengths.append(max(sum(len(ids) - given for _, (ids, given) in pairs), 1))
            trees += own
            count += len(numbers)
        packed = PackedTrees.of(trees) if self.packs else None
        return TreeBatch(trees, packed, *map(torch.tensor, (paths, owners, lengths)))


def _trees(hypotheses: list[list[Pair]], max_hypotheses: int | None) -> list[TextTree]:
    trees = []
    for source, group in groupby(sorted(set(chain(*hypotheses))), key=lambda pair: pair[0]):
        texts = [text for _, text in group]
        nodes = max([2 * TREE_NODES, *(4 * len(ids) for ids, _ in texts)])
        step = max_hypotheses or len(texts)
        for first in range(0, len(texts), step):
            trees += text_trees(texts[first : first + step], nodes, source)
    return trees


def _pairs(item: TokenizedList) -> list[list[Pair]]:
    """Return the source and the text of each hypothesis's segments."""
    sources = dict(_segments(item.source))
    return [
        [(sources[lead], (row[1:], row[0])) for lead, row in _segments(hypothesis)]
        for hypothesis in item.hypotheses
    ]


def _segments(row: Sequence[int]) -> list[tuple[int, Ids]]:
    starts = [place for place, each in enumerate(row) if each < 0]
    return [(row[a], tuple(row[a + 1 : b])) for a, b in pairwise([*starts, len(row)])]
