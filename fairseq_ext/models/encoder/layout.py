"""Lists as an encoder's input: one sequence for each hypothesis, or prefix trees."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from fairseq_ext.engine.batching import joined
from fairseq_ext.engine.encoder_input import EncoderInput, PairTemplate
from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.tokens import plain_tokenizer, unknown_id
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.prefix_tree import build_trees
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.training.reranking.network import ListLayout, TokenizedList

MAX_TREE_NODES = 1024


@dataclass(frozen=True)
class EncoderBatch(TensorBatch):
    """Equal hypotheses of a list share one path."""

    inputs: EncoderInput
    path_tokens: Tensor  # [path tokens], the tokens of each path, its end included
    path_owners: Tensor  # [path tokens], the path that each of those belongs to
    heads: Tensor  # [paths], the token that stands for the whole path
    paths: Tensor  # [hypotheses], the path of each
    sizes: list[int]  # [lists], their hypotheses
    list_tokens: np.ndarray  # [lists]
    pairs_in_a_pass: int | None = None

    @property
    def passes(self) -> list[EncoderInput]:
        """A CPU is fastest on a few pairs of like length, and a GPU on all of them at once."""
        if self.pairs_in_a_pass and self.inputs.tokens.is_cpu:
            return self.inputs.split(self.pairs_in_a_pass)
        return [self.inputs]


@dataclass
class EncoderSequence:
    """A stem and what follows it: one hypothesis, or the nodes of a tree."""

    stem: list[int]
    tokens: Sequence[int]
    paths: Sequence[Sequence[int]]
    depths: Sequence[int] = ()
    parents: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.stem) + len(self.tokens)


class EncoderLayout(ListLayout):
    needs_source = True
    makes_blocks = True  # In advance, for a GPU. Our kernels for int8 need none.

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
        digest = hashlib.sha256(tokenizer_json.encode()).hexdigest()
        self.fingerprint = f"{digest} {template} {tree} {self.max_text_tokens}"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return plain_tokenizer(self.tokenizer_json)

    @property
    def unknown_id(self) -> int | None:
        return unknown_id(self.tokenizer)

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        """Where a pair does not fit, the source keeps half the room."""
        texts = list(dict.fromkeys(chain.from_iterable([n.source or "", *n.texts] for n in lists)))
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids = {text: encoding.ids for text, encoding in zip(texts, encodings, strict=True)}
        items = []
        for nbest in lists:
            whole_source = ids[nbest.source or ""]
            spare = self.max_text_tokens - max((len(ids[text]) for text in nbest.texts), default=0)
            source = whole_source[: max(spare, self.max_text_tokens // 2)]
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
        path_numbers, list_tokens = count(), []
        for item in items:
            distinct = self._distinct(item)
            numbers = dict(zip(distinct, path_numbers, strict=False))
            paths += [numbers[tuple(hypothesis)] for hypothesis in item.hypotheses]
            own = self._sequences(item, distinct, max_hypotheses)
            sequences += own
            list_tokens.append(sum(map(len, own)))

        inputs = self._pack(sequences)
        rows = [path for sequence in sequences for path in sequence.paths]
        counts, lengths = [len(s.paths) for s in sequences], [len(path) for path in rows]
        starts = inputs.packing.starts.repeat(counts)
        after_stems = starts + np.repeat([len(s.stem) for s in sequences], counts)
        path_tokens = joined(rows) + after_stems.repeat(lengths)
        # In a tree, the first token never sees a hypothesis.
        heads = path_tokens[np.cumsum(lengths) - 1] if self.tree else starts
        columns = (path_tokens, np.arange(len(rows)).repeat(lengths), heads, np.array(paths))
        tokens, owners, head_tokens, hypothesis_paths = map(torch.from_numpy, columns)
        return EncoderBatch(
            replace(inputs, packing=inputs.packing.with_blocks()) if self.makes_blocks else inputs,
            tokens,
            owners,
            head_tokens,
            hypothesis_paths,
            sizes=[len(item.hypotheses) for item in items],
            list_tokens=np.array(list_tokens),
            pairs_in_a_pass=None if self.tree else max_hypotheses,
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
            return [EncoderSequence(stem, e, [range(len(e))]) for e in ended]
        return [
            EncoderSequence(stem, tree.tokens, tree.paths, tree.depths, tree.parents)
            for tree in build_trees(ended, MAX_TREE_NODES, max_hypotheses)
        ]

    def _pack(self, sequences: list[EncoderSequence]) -> EncoderInput:
        lengths = np.array([len(sequence) for sequence in sequences])
        stems = np.array([len(sequence.stem) for sequence in sequences])
        tokens = joined([part for s in sequences for part in (s.stem, s.tokens)])
        packing = Packing.of_sequences(lengths)
        positions = packing.offsets
        in_hypothesis = positions >= stems.repeat(lengths)
        if self.tree:
            stem_of_node = stems.repeat(lengths - stems)
            positions[in_hypothesis] = stem_of_node + joined([s.depths for s in sequences])
            parents = joined([sequence.parents for sequence in sequences])
            packing.parents[in_hypothesis] = np.where(parents < 0, -1, stem_of_node + parents)
            packing = replace(packing, stems=stems)
        segments = in_hypothesis * (1 if self.tree else self.template.segment)
        columns = torch.from_numpy(np.stack([tokens, positions + self.first_position, segments]))
        return EncoderInput(columns[0], columns[1], columns[2], packing)
