"""Log-probabilities under a translation model, in either direction."""

import logging
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.nbest.lists import NBestList

logger = logging.getLogger(__name__)

Ids = tuple[int, ...]
# The logits of a batch are its largest tensor, so the vocabulary decides how many tokens fit.
_CPU_BATCH_LOGITS, _GPU_BATCH_LOGITS = 1 << 25, 1 << 28
_FEWEST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 512, 8192


class TranslationModel(Protocol):
    device: torch.device
    vocabulary_size: int

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        """Token ids, with the end of the sentence."""

    def log_probabilities(self, sources: list[Ids], owners: Tensor, targets: list[Ids]) -> Tensor:
        """[targets]: the sum over each target's tokens, given `sources[owners[target]]`."""


class TranslationScorer:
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
    """A source is encoded once for all its targets in a batch."""
    scores = np.zeros(len(sources))
    for batch in _batches(model, sources, targets):
        rows: dict[Ids, int] = {}
        owners = [rows.setdefault(sources[pair], len(rows)) for pair in batch]
        sums = model.log_probabilities(
            list(rows), torch.tensor(owners, device=model.device), [targets[pair] for pair in batch]
        )
        scores[batch] = sums.cpu().numpy()
    return scores


def _batches(
    model: TranslationModel, sources: list[Ids], targets: list[Ids]
) -> Iterator[list[int]]:
    logits = _CPU_BATCH_LOGITS if model.device.type == "cpu" else _GPU_BATCH_LOGITS
    budget = min(max(logits // model.vocabulary_size, _FEWEST_BATCH_TOKENS), _MOST_BATCH_TOKENS)
    batch: list[int] = []
    width = 0
    by_length = sorted(range(len(sources)), key=lambda i: (len(targets[i]), len(sources[i])))
    for pair in by_length:
        length = max(len(sources[pair]), len(targets[pair]))
        if batch and (len(batch) + 1) * max(width, length) > budget:
            yield batch
            batch, width = [], 0
        batch.append(pair)
        width = max(width, length)
    if batch:
        yield batch


def pad(
    rows: Sequence[Sequence[int]], value: int, device: torch.device, *, left: bool = False
) -> tuple[Tensor, Tensor]:
    """[rows, longest] of ids, and the same of whether each is a token."""
    longest = max(map(len, rows))
    padding = [[value] * (longest - len(row)) for row in rows]
    padded = [[*p, *row] if left else [*row, *p] for row, p in zip(rows, padding, strict=True)]
    is_token = torch.arange(longest) < torch.tensor([[len(row)] for row in rows])
    return torch.tensor(padded, device=device), (is_token.flip(1) if left else is_token).to(device)


def sum_log_probabilities(logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """[batch, length, vocabulary], [batch, length], [batch, length] -> [batch], in float32"""
    logits = logits.float()
    chosen = logits.gather(-1, labels[..., None])[..., 0] - logits.logsumexp(-1)
    return chosen.where(counts, 0.0).sum(-1)


def truncate(rows: Sequence[Sequence[int]], limit: int, name: str, *, keep: int = 1) -> list[Ids]:
    """Cut long rows before their last `keep` ids, which end the sentence."""
    if count := sum(len(row) > limit for row in rows):
        logger.warning(f"{count:,} texts are longer than the {limit:,} tokens that {name} reads.")
    return [
        (*row[: limit - keep], *row[len(row) - keep :]) if len(row) > limit else tuple(row)
        for row in rows
    ]
