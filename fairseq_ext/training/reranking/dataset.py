"""Tokenized and labelled n-best lists. One list is one item, so no batch can split a list."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import sacrebleu
import torch

from fairseq_ext.errors import counted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.parallel import parallel_map, usable_cores
from fairseq_ext.training.cache import Chunk, Columns, cached_columns
from fairseq_ext.training.dataset import SizedDataset
from fairseq_ext.training.reranking.network import ListLayout, TokenizedList
from fairseq_ext.training.reranking.split import NBestSplit
from fairseq_ext.training.task import Sample
from fairseq_ext.tuning.checks import find_faults
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.scripts import tokenizer_for

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnlabelledList:
    index: int
    tokens: TokenizedList


@dataclass(frozen=True)
class LabelledList(UnlabelledList):
    statistics: np.ndarray  # [hypotheses, metric width]
    scores: np.ndarray  # [hypotheses], by the metric
    decoder_pick: int


@dataclass(eq=False)
class ListDataset(SizedDataset):
    """Batches of `LabelledList`s, wherever a subclass keeps them."""

    layout: ListLayout
    metric: Metric
    max_hypotheses: int | None
    shuffle: bool

    def collater(self, samples: list[Any]) -> Sample:
        if not samples:  # fairseq then feeds this rank a dummy batch.
            return {}
        batch = {
            "net_input": {
                "batch": self.layout.collate([s.tokens for s in samples], self.max_hypotheses)
            },
            "sizes": [len(sample.tokens.hypotheses) for sample in samples],
            "ntokens": sum(self.num_tokens(sample.index) for sample in samples),
        }
        if not isinstance(samples[0], LabelledList):
            return batch
        scores = np.concatenate([sample.scores for sample in samples])
        return batch | {
            # In float64, because fairseq halves every float32 tensor under --fp16.
            "quality": torch.from_numpy(self.metric.sign * scores),
            "statistics": [sample.statistics for sample in samples],
            "decoder_picks": [sample.decoder_pick for sample in samples],
        }


@dataclass(eq=False)
class NBestDataset(ListDataset):
    tokens: Columns
    labels: Columns | None
    adds_reference: bool = False

    def __post_init__(self) -> None:
        self.sizes = self.tokens["counts"]

    def __len__(self) -> int:
        return len(self.sizes)

    def collater(self, samples: list[UnlabelledList]) -> Sample:
        """Make a batch, whose `sizes` count the hypotheses without the reference after them."""
        batch = super().collater(samples)
        return batch and batch | {"sizes": [size - self.adds_reference for size in batch["sizes"]]}

    def __getitem__(self, index: int) -> UnlabelledList:
        tokens = _tokenized_list(self.tokens, index)
        if self.labels is None:
            return UnlabelledList(index, tokens)
        start, end = self.labels["list_offsets"][index : index + 2]
        statistics = self.labels["statistics"][start:end].astype(float)
        return LabelledList(
            index,
            tokens,
            statistics,
            self.metric.sentence_scores(statistics),
            int(self.labels["decoder_picks"][index]),
        )

    def ordered_indices(self) -> np.ndarray:
        if self.shuffle:
            return np.random.permutation(len(self))  # fairseq seeds this by epoch.
        return np.argsort(self.sizes, kind="stable")


def label_split(split: NBestSplit, metric: Metric, cache_dir: str | None) -> Columns:
    """Metric statistics, which every model trained on these files shares."""
    signature = (metric.signature(), metric.tokenize or "by script", sacrebleu.__version__)
    key = ("labels", *split.key, metric.name, *signature)

    workers = 1 if metric.is_learned else usable_cores()  # A model uses the cores itself.

    def build() -> Iterator[Chunk]:
        faults = (
            find_faults(split.lists, [metric.name], metric.tokenize)
            if metric.needs_references
            else []
        )
        yield {"faults": np.frombuffer("\n".join(faults).encode(), dtype=np.uint8)}
        judge = metric
        if not (metric.tokenize or metric.is_learned) and (suited := tokenizer_for(split.lists)):
            logger.info("%s: the labels use the tokenizer %s", split.nbest, suited)
            judge = get_metric(metric.name, suited)
        yield from parallel_map(partial(_label, judge), split.chunks("labelling"), workers)

    columns = cached_columns(cache_dir, key, build)
    for fault in (
        columns["faults"].tobytes().decode().splitlines()
    ):  # Stored, to be said every time.
        logger.warning("%s: %s", split.nbest, fault)
    return columns


def tokenize_split(split: NBestSplit, layout: ListLayout, cache_dir: str | None) -> Columns:
    def build() -> Iterator[Chunk]:
        for lists in split.chunks("tokenizing", needs_source=layout.needs_source):
            items = layout.tokenize([split.as_read_by_the_model(nbest) for nbest in lists])
            texts = [text for item in items for text in (item.source, *item.hypotheses)]
            yield {
                "ids": np.fromiter(chain.from_iterable(texts), dtype=np.int32),
                "text_sizes": np.array([len(text) for text in texts]),
                "list_sizes": np.array([1 + len(item.hypotheses) for item in items]),
                "counts": np.array([layout.count_tokens(item) for item in items]),
                "truncated": np.array([sum(item.truncated for item in items)]),
            }

    texts = ("reference", split.reads_hypotheses) if split.adds_reference else ()
    columns = cached_columns(cache_dir, ("tokens", *split.key, layout.fingerprint, *texts), build)
    if truncated := columns["truncated"].sum():
        logger.warning(
            "%s: %s too long, and will be cut",
            split.nbest,
            counted(truncated, "text is", "texts are"),
        )
    count = len(columns["counts"])
    sample = [_tokenized_list(columns, index) for index in range(0, count, count // 200 + 1)]
    for fault in layout.faults(sample):
        logger.warning("%s: %s", split.nbest, fault)
    return columns


def _tokenized_list(tokens: Columns, index: int) -> TokenizedList:
    first, last = tokens["list_offsets"][index : index + 2]
    bounds = tokens["text_offsets"][first : last + 1].tolist()
    source, *hypotheses = (tokens["ids"][a:b].tolist() for a, b in pairwise(bounds))
    return TokenizedList(source, hypotheses)


def target_ids(tokens: Columns) -> torch.Tensor:
    """The distinct ids of all texts but the sources, in order. Negative numbers are a layout's."""
    is_target = np.ones(len(tokens["text_offsets"]) - 1, dtype=bool)
    is_target[tokens["list_offsets"][:-1]] = False
    ids = tokens["ids"][is_target.repeat(np.diff(tokens["text_offsets"]))]
    return torch.from_numpy(np.unique(ids[ids >= 0])).long()


def _label(metric: Metric, lists: list[NBestList]) -> Chunk:
    metric.prepare(lists)
    return {
        "statistics": np.concatenate([metric.statistics(n) for n in lists], dtype=np.float32),
        "list_sizes": np.array([len(nbest.hypotheses) for nbest in lists]),
        "decoder_picks": np.array([nbest.decoder_pick for nbest in lists]),
    }
