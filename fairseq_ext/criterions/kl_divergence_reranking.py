"""The criterion `kl_divergence_reranking` (DrNMT; Lee, Auli and Ranzato, ACL 2021)."""

import math
from dataclasses import dataclass, field
from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.nn.losses import kl_reranking_loss

NormChoice: Any = ChoiceEnum(["none", "minmax"])


@dataclass
class KLRerankingConfig(FairseqDataclass):
    target_dist_norm: NormChoice = field(
        default="none", metadata={"help": "minmax scales each list's metric values to 0..1"}
    )
    temperature: float = field(
        default=1.0, metadata={"help": "lower puts more of the target on the best hypotheses"}
    )
    forward_batch_size: int = field(
        default=32,
        metadata={"help": "the most hypotheses in one tree, or in one encoder pass over pairs"},
    )


@register_criterion("kl_divergence_reranking", dataclass=KLRerankingConfig)
class KLRerankingCriterion(FairseqCriterion):
    def __init__(self, cfg: KLRerankingConfig, task: Any) -> None:
        super().__init__(task)
        if not cfg.temperature > 0:
            raise InputError(f"--temperature is {cfg.temperature}", "Give a number above 0")
        check_range("--forward-batch-size", cfg.forward_batch_size, 1)
        self.minmax = str(cfg.target_dist_norm) == "minmax"
        self.temperature = cfg.temperature

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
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
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        loss = sum(float(log["loss"]) for log in logging_outputs)
        lists = sum(float(log["sample_size"]) for log in logging_outputs)
        metrics.log_scalar("loss", loss / (lists or 1) / math.log(2), lists, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
