"""The criterion `kl_divergence_reranking` (DrNMT; Lee, Auli and Ranzato, ACL 2021)."""

import math
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.rerankers.loss import kl_reranking_loss
from fairseq_ext.training import flag
from fairseq_ext.training.criterion import SummingCriterion, total
from fairseq_ext.training.task import Log, Sample

NormChoice: Any = ChoiceEnum(["none", "minmax"])


@dataclass
class KLRerankingConfig(FairseqDataclass):
    target_dist_norm: NormChoice = flag("none", "minmax scales each list's metric values to 0..1")
    temperature: float = flag(1.0, "lower puts more of the target on the best hypotheses")
    forward_batch_size: int = flag(
        32, "the most hypotheses in one tree, or in one encoder pass over pairs"
    )


@register_criterion("kl_divergence_reranking", dataclass=KLRerankingConfig)
class KLRerankingCriterion(SummingCriterion):
    def __init__(self, cfg: KLRerankingConfig, task: FairseqTask) -> None:
        super().__init__(task)
        if not cfg.temperature > 0:
            raise InputError(f"--temperature is {cfg.temperature}", "Give a number above 0")
        check_range("--forward-batch-size", cfg.forward_batch_size, 1)
        self.minmax = str(cfg.target_dist_norm) == "minmax"
        self.temperature = cfg.temperature

    def forward(
        self, model: nn.Module, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        scores, sizes = model(**sample["net_input"]), sample["sizes"]
        loss = kl_reranking_loss(
            scores, sample["quality"], sizes, minmax=self.minmax, temperature=self.temperature
        )
        log = {
            "loss": loss.detach(),
            "ntokens": sample["ntokens"],
            "nsentences": len(sizes),
            "sample_size": len(sizes),
        }
        if not model.training:
            log |= self.task.validation_counts(scores, sample)
        return loss, len(sizes), log

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        loss, lists = total(logs, "loss"), total(logs, "sample_size")
        metrics.log_scalar("loss", loss / (lists or 1) / math.log(2), lists, round=4)
