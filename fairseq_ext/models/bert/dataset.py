"""Masked sequences or sentence pairs, which depend only on the seed, the epoch and the index."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from fairseq_ext.engine.encoder_input import EncoderInput, PairTemplate
from fairseq_ext.engine.packing import Packing
from fairseq_ext.models.bert.corpus import TextCorpus
from fairseq_ext.models.bert.masking import Masking
from fairseq_ext.models.bert.sentence_pairs import draw_blocks, draw_pairs
from fairseq_ext.training.dataset import SizedDataset
from fairseq_ext.training.task import Sample


@dataclass(frozen=True)
class MaskedSequence:
    tokens: np.ndarray  # [length], as the model sees them
    segments: np.ndarray  # [length]
    masked: np.ndarray  # [predictions], positions
    targets: np.ndarray  # [predictions]
    next_sentence_label: int


@dataclass(eq=False)
class MaskedDataset(SizedDataset):
    corpus: TextCorpus
    template: PairTemplate
    masking: Masking
    pairs: bool
    max_positions: int
    first_position: int
    seed: int = 0
    epoch: int = 0  # Validation stays in epoch 0.

    def __post_init__(self) -> None:
        self.shuffle = self.epoch > 0

    def in_epoch(self, epoch: int) -> "MaskedDataset":
        """A new dataset, because `set_epoch` does not reach workers that are already running."""
        return self if self.epoch in (0, epoch) else replace(self, epoch=epoch)

    @cached_property
    def spans(self) -> np.ndarray:
        draw = draw_pairs if self.pairs else draw_blocks
        rng = random.Random(f"{self.seed} {self.epoch}")
        return draw(self.corpus, self.max_positions - self._special_count, rng)

    @cached_property
    def sizes(self) -> np.ndarray:  # type: ignore[override]
        return (self.spans[:, 1:4:2] - self.spans[:, 0:4:2]).sum(axis=1) + self._special_count

    @property
    def _special_count(self) -> int:
        return len(self.template) - (0 if self.pairs else len(self.template.between))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> MaskedSequence:
        a_start, a_end, b_start, b_end, label = self.spans[index].tolist()
        before, after = self.template.before, self.template.after
        between = self.template.between if self.pairs else []

        def lay_out(column: np.ndarray, dtype: type) -> np.ndarray:
            parts = (before, column[a_start:a_end], between, column[b_start:b_end], after)
            return np.concatenate(parts, dtype=dtype, casting="unsafe")

        tokens = lay_out(self.corpus.ids, np.int64)
        rng = np.random.default_rng((self.seed, self.epoch, index))
        hidden, masked = self.masking(tokens, lay_out(self.corpus.word_starts, bool), rng)
        segments = np.zeros_like(tokens)
        if self.pairs:
            segments[len(before) + a_end - a_start + len(between) :] = self.template.segment
        return MaskedSequence(hidden, segments, masked, tokens[masked], label)

    def collater(self, samples: list[MaskedSequence]) -> Sample:
        if not samples:  # fairseq then feeds this rank a dummy batch.
            return {}

        def join(arrays: Iterable[np.ndarray]) -> torch.Tensor:
            return torch.from_numpy(np.concatenate(list(arrays)))

        packing = Packing.of_sequences([len(sample.tokens) for sample in samples])
        inputs = EncoderInput(
            join(sample.tokens for sample in samples),
            torch.from_numpy(packing.offsets + self.first_position),
            join(sample.segments for sample in samples),
            packing.with_blocks(),
        )
        masked = join(s.masked + start for s, start in zip(samples, packing.starts, strict=True))
        targets = join(sample.targets for sample in samples)
        return {
            "net_input": {"inputs": inputs, "masked": masked, "targets": targets},
            "next_sentence_labels": torch.tensor([s.next_sentence_label for s in samples]),
            "ntokens": len(packing),
        }

    def ordered_indices(self) -> np.ndarray:
        # fairseq seeds the permutation by epoch.
        return np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))
