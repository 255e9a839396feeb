"""Several translation models on the engine, whose probabilities for each token are averaged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from fairseq_ext.engine.encoder_decoder import PackedTranslator
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree
from fairseq_ext.engine.trees.packed import PackedTrees


def log_of_mean(log_probabilities: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the mean of several models' probabilities."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return reduce(torch.logaddexp, log_probabilities) - math.log(len(log_probabilities))


@dataclass(frozen=True)
class Ensemble:
    """Several models with one vocabulary and backend, which act as one `PackedTranslator`."""

    members: list[PackedTranslator]

    @property
    def is_on_kernels(self) -> bool:
        return self.members[0].is_on_kernels

    @property
    def device(self) -> torch.device:
        return self.members[0].device

    @property
    def batch_tokens(self) -> int:
        return self.members[0].batch_tokens

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return self.members[0].tree_nodes(texts)

    def lay_out(self, trees: Sequence[TextTree]) -> PackedTrees:
        return self.members[0].lay_out(trees)

    def log_probabilities(self, batch: PackedTrees) -> Tensor:
        batch = batch.to(self.device)
        return batch.predictions.sum(self.of_each_token(batch))

    def of_each_token(self, batch: PackedTrees) -> Tensor:
        return log_of_mean([member.of_each_token(batch) for member in self.members])

    def scoring_slots(self) -> list[Slot]:
        return [slot for member in self.members for slot in member.scoring_slots()]

    def on_kernels(self, *, even_in_fp32: bool = False) -> "Ensemble | None":
        moved = [member.on_kernels(even_in_fp32=even_in_fp32) for member in self.members]
        return Ensemble(list(filter(None, moved))) if all(moved) else None


EngineModel = PackedTranslator | Ensemble
