"""Lists as an encoder's input: one sequence for each hypothesis, or prefix trees."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.encoder.input import EncoderInput, PairTemplate
from fairseq_ext.nn.packing import Packing
from fairseq_ext.nn.plain_tokenizer import plain_tokenizer
from fairseq_ext.nn.trees.prefix_tree import build_trees
from fairseq_ext.rerankers.network import ListLayout, TokenizedList

MAX_TREE_NODES = 1024


@dataclass(frozen=True)
class EncoderBatch:
    """Equal hypotheses of a list share one path. Tokens are counted through all the passes."""

    passes: list[EncoderInput]
    path_tokens: Tensor  # [path tokens], the tokens of each path, its end included
    path_owners: Tensor  # [path tokens], the path that each of those belongs to
    heads: Tensor  # [paths], the token that stands for the whole path
    paths: Tensor  # [hypotheses], the path of each
    sizes: list[int]  # [lists]


@dataclass
class EncoderSequence:
    """A stem and what follows it: one hypothesis, or the nodes of a tree."""

    stem: list[int]
    tokens: Sequence[int]
    depths: Sequence[int]
    paths: Sequence[Sequence[int]]
    parents: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.stem) + len(self.tokens)


class EncoderLayout(ListLayout):
    needs_source = True

    def __init__(
        self,
        tokenizer_json: str,
        template: PairTemplate,
        *,
        tree: bool,
        max_positions: int,
        first_position: int,
    ) -> None:
        self.tokenizer_json, self.template, self.tree = tokenizer_json, template, tree
        self.max_text_tokens = max_positions - len(template)
        self.first_position = first_position

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return plain_tokenizer(self.tokenizer_json)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.tokenizer_json.encode()).hexdigest()
        return f"{digest} {self.template} {self.tree} {self.max_text_tokens}"

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        """A source may take half the room, so that a hypothesis's cut depends on no other's."""
        texts = list(dict.fromkeys(chain.from_iterable([n.source or "", *n.texts] for n in lists)))
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids = {text: encoding.ids for text, encoding in zip(texts, encodings, strict=True)}
        items = []
        for nbest in lists:
            whole_source = ids[nbest.source or ""]
            source = whole_source[: self.max_text_tokens // 2]
            room = self.max_text_tokens - len(source)
            cut = sum(len(ids[text]) > room for text in nbest.texts) + (source != whole_source)
            items.append(TokenizedList(source, [ids[text][:room] for text in nbest.texts], cut))
        return items

    def count_tokens(self, item: TokenizedList) -> int:
        return sum(map(len, self._sequences(item, self._distinct(item), None)))

    def collate(
        self, items: Sequence[TokenizedList], max_hypotheses: int | None = None
    ) -> EncoderBatch:
        sequences: list[EncoderSequence] = []
        paths: list[int] = []
        path_numbers = count()
        for item in items:
            distinct = self._distinct(item)
            numbers = {hypothesis: next(path_numbers) for hypothesis in distinct}
            paths += [numbers[tuple(hypothesis)] for hypothesis in item.hypotheses]
            sequences += self._sequences(item, distinct, max_hypotheses)

        path_tokens, heads, start = [], [], 0
        for sequence in sequences:
            for path in sequence.paths:
                path_tokens.append(np.add(path, start + len(sequence.stem)))
                # In a tree, the first token never sees a hypothesis.
                heads.append(path_tokens[-1][-1] if self.tree else start)
            start += len(sequence)

        step = len(sequences) if self.tree or not max_hypotheses else max_hypotheses
        return EncoderBatch(
            passes=[self._pack(sequences[i : i + step]) for i in range(0, len(sequences), step)],
            path_tokens=torch.from_numpy(np.concatenate(path_tokens)),
            path_owners=torch.repeat_interleave(torch.tensor([len(p) for p in path_tokens])),
            heads=torch.tensor(heads),
            paths=torch.tensor(paths),
            sizes=[len(item.hypotheses) for item in items],
        )

    def _distinct(self, item: TokenizedList) -> list[tuple[int, ...]]:
        """Sorted so that a tree's nodes are in depth-first order, and pairs by length."""
        distinct = sorted(set(map(tuple, item.hypotheses)))
        return distinct if self.tree else sorted(distinct, key=len)

    def _sequences(
        self, item: TokenizedList, distinct: list[tuple[int, ...]], max_hypotheses: int | None
    ) -> list[EncoderSequence]:
        stem = [*self.template.before, *item.source, *self.template.between]
        ended = [(*hypothesis, *self.template.after) for hypothesis in distinct]
        if not self.tree:
            return [EncoderSequence(stem, e, range(len(e)), [range(len(e))]) for e in ended]
        return [
            EncoderSequence(stem, tree.tokens, tree.depths, tree.paths, tree.parents)
            for tree in build_trees(ended, MAX_TREE_NODES, max_hypotheses)
        ]

    def _pack(self, sequences: list[EncoderSequence]) -> EncoderInput:
        tokens: list[int] = []
        positions: list[int] = []
        segments: list[int] = []
        parents: list[int] = []
        segment = 1 if self.tree else self.template.segment
        for sequence in sequences:
            stem = len(sequence.stem)
            tokens += chain(sequence.stem, sequence.tokens)
            positions += chain(range(stem), (stem + depth for depth in sequence.depths))
            segments += [0] * stem + [segment] * len(sequence.tokens)
            parents += [-1] * stem + [p if p < 0 else stem + p for p in sequence.parents]

        lengths = [len(sequence) for sequence in sequences]
        if self.tree:
            stems = [len(sequence.stem) for sequence in sequences]
            packing = Packing(np.array(lengths), np.array(stems), np.array(parents))
        else:
            packing = Packing.of_sequences(lengths)
        columns = torch.from_numpy(np.array([tokens, positions, segments], dtype=np.int64))
        return EncoderInput(columns[0], columns[1] + self.first_position, columns[2], packing)
