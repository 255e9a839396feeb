"""Binarised n-best lists, batched as fairseq's DrNMT example batches their hypotheses."""

import math
from typing import Any

import numpy as np
from fairseq.data import data_utils

from fairseq_ext.data.binarized_split import BinarizedSplit
from fairseq_ext.data.nbest_dataset import LabelledList, ListDataset
from fairseq_ext.errors import InputError
from fairseq_ext.nn.drnmt.layout import DrnmtLayout
from fairseq_ext.rerank.metrics import Metric


class BinarizedDataset(ListDataset):
    """One list is one item, but batch sizes count hypotheses and token counts count every pair."""

    layout: DrnmtLayout

    def __init__(
        self,
        parts: list[BinarizedSplit],
        layout: DrnmtLayout,
        metric: Metric,
        *,
        beam: int,
        max_hypotheses: int | None,
        shuffle: bool,
    ) -> None:
        super().__init__(layout, metric, max_hypotheses=max_hypotheses, shuffle=shuffle)
        self.parts, self.beam = parts, beam
        self.starts = np.cumsum([0, *(len(part.labels) // beam for part in parts)])
        sides = np.concatenate([self._lengths(part) for part in parts], axis=1)  # [2, lists, beam]
        pairs = sides.sum(axis=0)
        too_long = (pairs > layout.max_text_tokens) | (sides > layout.max_side_tokens).any(axis=0)
        self.truncated_lists = int(too_long.any(axis=1).sum())
        pairs = np.minimum(pairs, layout.max_text_tokens) + len(layout.template)
        self.sizes, self.padded_counts = pairs.sum(axis=1), pairs.max(axis=1) * beam

    def _lengths(self, part: BinarizedSplit) -> np.ndarray:
        hypotheses = np.asarray(part.hypotheses.sizes, dtype=np.int32) - 1
        sources = 0 * hypotheses if part.sources is None else np.asarray(part.sources.sizes) - 1
        return np.stack([sources, hypotheses], dtype=np.int32).reshape(2, -1, self.beam)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> LabelledList:
        number = int(np.searchsorted(self.starts, index, side="right")) - 1
        part, first = self.parts[number], int(index - self.starts[number]) * self.beam
        source = [] if part.sources is None else part.sources[first][:-1].tolist()
        hypotheses = [part.hypotheses[first + i][:-1].tolist() for i in range(self.beam)]
        labels = part.labels[first : first + self.beam]
        scores, statistics = labels[:, 0], labels[:, 1:]
        if self.metric.name == "bleu" and statistics.shape[1] == self.metric.width:
            # prep_data.py writes 0 for any hypothesis that is too short to have a 4-gram.
            is_short = (statistics[:, -1] == 0) & (scores == 0)
            scores = np.where(is_short, self.metric.sentence_scores(statistics), scores)
        tokens = self.layout.fit(source, hypotheses)
        return LabelledList(index, tokens, statistics, scores, decoder_pick=0)

    def ordered_indices(self) -> np.ndarray:
        if not self.shuffle:
            return np.arange(len(self))
        # Sorting by a permutation gives upstream's order for a seed, so its epochs can resume.
        return np.argsort(np.random.permutation(len(self)))

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[Any]:
        if max_sentences is not None and max_sentences < self.beam:
            raise InputError(
                f"a batch of {max_sentences} hypotheses cannot hold a list of {self.beam}",
                f"Give a --batch-size of at least {self.beam}",
            )
        multiple = math.lcm(max(required_batch_size_multiple, 1), self.beam) // self.beam
        sizes = self.padded_counts[indices].astype(np.int64)
        batches = data_utils.batch_by_size(
            indices,
            None,
            num_tokens_vec=np.minimum(sizes, max_tokens or sizes),  # A large list goes alone.
            max_tokens=max_tokens,
            max_sentences=max_sentences and max_sentences // self.beam,
            required_batch_size_multiple=multiple,
        )
        # fairseq drops a last batch that is no multiple.
        dropped = indices[sum(map(len, batches)) :]
        return [*batches, dropped] if len(dropped) else list(batches)
