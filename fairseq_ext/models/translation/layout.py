"""Lists as the prefix trees in which a translation model or a causal LM scores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.log_probabilities import TREE_NODES, Text, TextTree, text_trees
from fairseq_ext.engine.unknown_tokens import unknown_token_faults
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models.lm.tokenizer import LmTokenizer
from fairseq_ext.models.translation.packed_trees import PackedTrees
from fairseq_ext.models.translation.tokenizer import TranslationTokenizer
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

    def __init__(self, fingerprint: str, packs: bool = False) -> None:
        self._fingerprint, self.packs = fingerprint, packs

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def __reduce__(self) -> tuple[type["TreeLayout"], tuple[str, bool]]:
        return TreeLayout, (self._fingerprint, self.packs)  # Data workers only collate.

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        raise NotImplementedError

    def faults(self, items: Sequence[TokenizedList]) -> list[str]:
        texts = [text for item in items for text in _texts(item)]
        sources = chain((item.source for item in items), (ids[1:given] for ids, given in texts))
        return unknown_token_faults(sources, (ids[given:] for ids, given in texts), self.unknown_id)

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


class EncoderDecoderLayout(TreeLayout):
    def __init__(self, fingerprint: str, tokenizer: TranslationTokenizer, *, packs: bool) -> None:
        super().__init__(fingerprint, packs)
        self.tokenizer = tokenizer

    @property
    def unknown_id(self) -> int | None:
        return self.tokenizer.tokenizer.unk_token_id

    def faults(self, items: Sequence[TokenizedList]) -> list[str]:
        return super().faults(items) + self.tokenizer.language_faults([i.source for i in items])

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        tokenizer, items = self.tokenizer, []
        opening = (1 + (tokenizer.forced_id is not None), tokenizer.start_id)
        for nbest in lists:
            sources = tokenizer.whole_rows([nbest.source or ""], as_target=False)
            targets = tokenizer.whole_rows(nbest.texts, as_target=True) if nbest.texts else []
            cut = sum(len(row) > tokenizer.max_length for row in sources + targets)
            (source,) = tokenizer.cut(sources, None, as_target=False)
            rows = [(*opening, *row) for row in tokenizer.cut(targets, None, as_target=True)]
            items.append(TokenizedList(source, rows, cut))
        return items


class PromptLayout(TreeLayout):
    """For a causal LM, which reads the source in its prompt, at `{text}`."""

    def __init__(self, fingerprint: str, tokenizer: LmTokenizer, prompt: str, limit: int) -> None:
        super().__init__(fingerprint)
        self.tokenizer, self.prompt, self.limit = tokenizer, prompt, limit

    @property
    def unknown_id(self) -> int | None:
        return self.tokenizer.unknown_id

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        items = []
        for nbest in lists:
            prompt = self.prompt.replace("{text}", nbest.source or "")
            texts, cut = self.tokenizer.texts([(prompt, text) for text in nbest.texts], self.limit)
            items.append(TokenizedList((), [(given, *ids) for ids, given in texts], sum(cut)))
        return items
