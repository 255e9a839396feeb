"""Scoring many lists with a reranker: sorted by length and batched by tokens."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fairseq_ext.engine.batching import packed_batches
from fairseq_ext.engine.device_scorer import DeviceScorer, Work
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.training.reranking.network import RerankerNetwork

CPU_BATCH_TOKENS = 1024


class RerankerScorer(DeviceScorer):
    """For a network that already has its device and precision."""

    def __init__(
        self, network: RerankerNetwork, batch_tokens: int | None = None, *, cuts: bool = False
    ) -> None:
        device = next(network.parameters()).device
        usual = size_for(device, on_cpu=CPU_BATCH_TOKENS, for_each_gib=2048)
        super().__init__(device, batch_tokens or usual)
        self.network, self.cuts_long_texts = network.eval(), cuts
        self.needs_source = network.layout.needs_source

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return self.network.layout.faults(self.network.layout.tokenize(sample))

    def prepare(self, lists: Sequence[NBestList], batch_tokens: int) -> Work:
        layout = self.network.layout
        items = layout.tokenize([nbest for nbest in lists if nbest.hypotheses])
        self.check_cuts("the reranker", sum(item.truncated for item in items), lists)

        order = np.argsort([len(i.source) + len(i.hypotheses[0]) for i in items], kind="stable")
        groups = packed_batches(order, [layout.count_tokens(item) for item in items], batch_tokens)
        owners = order.repeat([len(items[index].hypotheses) for index in order])
        batches = [layout.collate([items[index] for index in group]) for group in groups]
        return Work(batches, np.argsort(owners, kind="stable"))

    def run(self, batch: TensorBatch) -> Tensor:
        return self.network(batch)
