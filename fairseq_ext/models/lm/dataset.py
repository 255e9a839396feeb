"""Stretches of a tokenized corpus in which each label is predicted exactly once."""

from typing import NamedTuple

import numpy as np

from fairseq_ext.engine.batching import largest_first, padded, padded_batches
from fairseq_ext.engine.trees.rows import IGNORED, labelled_places
from fairseq_ext.models.lm.documents import Documents
from fairseq_ext.training.cache import Columns
from fairseq_ext.training.dataset import SizedDataset
from fairseq_ext.training.task import Sample


class Stretch(NamedTuple):
    tokens: np.ndarray
    targets: np.ndarray  # What follows each token; `IGNORED` where that is part of a prompt.
    positions: np.ndarray  # From 0 again at each document.


class LmDataset(SizedDataset):
    """A document's first token is predicted from its start token, and its end token is no input."""

    cut_batches = staticmethod(padded_batches)

    def __init__(
        self, corpus: Columns, length: int, *, pack: bool, isolate: bool, shuffle: bool
    ) -> None:
        self.corpus, self.isolate, self.shuffle = corpus, isolate, shuffle
        offsets = corpus["document_offsets"]
        starts = np.arange(0, offsets[-1], length) if pack else _cut_documents(offsets, length)
        ends = np.append(starts[1:], offsets[-1])
        has_labels = np.logical_or.reduceat(corpus["is_label"], starts)
        self.starts, self.sizes = starts[has_labels], (ends - starts)[has_labels]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Stretch:
        ids, offsets = self.corpus["ids"], self.corpus["document_offsets"]
        slots = self.starts[index] + np.arange(self.sizes[index])
        documents = np.searchsorted(offsets, slots, side="right") - 1
        firsts = offsets[documents]
        return Stretch(
            np.where(slots == firsts, self.corpus["starts"][documents], ids[slots - 1]),
            np.where(self.corpus["is_label"][slots], ids[slots], IGNORED),
            slots - np.maximum(firsts, slots[0]),
        )

    def collater(self, samples: list[Stretch]) -> Sample:
        if not samples:  # fairseq then feeds this rank a dummy batch.
            return {}
        tokens, targets, positions = zip(*samples, strict=True)
        inputs: Sample = {"tokens": padded(tokens), "targets": padded(targets, IGNORED)}
        inputs["labelled"] = labelled_places(inputs["targets"])
        is_token = padded([np.ones_like(row) for row in tokens]).bool()
        if self.isolate:  # Padding goes on counting, as if the last document had more tokens.
            beyond = (~is_token).cumsum(1)
            lasts = padded([row[-1:] for row in positions])
            inputs["documents"] = Documents.of(padded(positions).where(is_token, lasts + beyond))
        return {
            "net_input": inputs,
            "is_token": is_token,
            "ntokens": int(is_token.sum()),
            "nlabels": len(inputs["labelled"]),
        }

    def ordered_indices(self) -> np.ndarray:
        """By length, for little padding. fairseq seeds this by epoch, and shuffles the batches."""
        order = np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))
        return order[largest_first(self.sizes[order])]


def _cut_documents(offsets: np.ndarray, length: int) -> np.ndarray:
    """Where stretches start. Counted from the end, so that a completion keeps the most prompt."""
    counts = -(-np.diff(offsets) // length)
    from_end = np.repeat(np.cumsum(counts), counts) - np.arange(counts.sum())
    starts = np.repeat(offsets[1:], counts) - from_end * length
    return np.maximum(starts, np.repeat(offsets[:-1], counts))
