"""Scoring many lists with a reranker: sorted by length and batched by tokens."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import score_in_batches
from fairseq_ext.rerank.scorer import Scorer
from fairseq_ext.rerankers.network import RerankerNetwork, TokenizedList

logger = logging.getLogger(__name__)

# A CPU is fastest while a layer's activations stay in its cache; a GPU needs work to fill it.
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 32_768


class RerankerScorer(Scorer):
    """For a network that already has its device and precision."""

    def __init__(self, network: RerankerNetwork, batch_tokens: int | None = None) -> None:
        self.network = network.eval()
        self.needs_source = network.layout.needs_source
        on_cpu = next(network.parameters()).device.type == "cpu"
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS)

    @torch.inference_mode()
    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        layout = self.network.layout
        for nbest in lists:
            if self.needs_source and nbest.hypotheses and nbest.source is None:
                raise InputError(
                    f"the reranker reads the source, and list {nbest.id} has none", "Give --source"
                )
        items = layout.tokenize(lists)
        if truncated := sum(item.truncated for item in items):
            logger.warning(
                "%d texts are too long for the reranker, which reads their start", truncated
            )

        sizes = [layout.count_tokens(item) for item in items]
        filled = [i for i, item in enumerate(items) if item.hypotheses]
        order = sorted(filled, key=lambda i: len(items[i].source) + len(items[i].hypotheses[0]))
        return score_in_batches(self._score, items, sizes, self.batch_tokens, order=order)

    def _score(self, items: list[TokenizedList]) -> list[np.ndarray]:
        scores = self.network(self.network.layout.collate(items)).cpu().double()
        return [row.numpy() for row in scores.split([len(item.hypotheses) for item in items])]
