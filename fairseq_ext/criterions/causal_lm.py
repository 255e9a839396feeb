"""The criterion `causal_lm`: the cross-entropy of the next token."""

import math
from dataclasses import dataclass
from typing import Any

from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from fairseq_ext.errors import InputError


@dataclass
class CausalLmConfig(FairseqDataclass):
    pass


@register_criterion("causal_lm", dataclass=CausalLmConfig)
class CausalLmCriterion(FairseqCriterion):
    metrics = {"loss": False, "ppl": False, "accuracy": True}  # Whether higher is better.

    def __init__(self, cfg: CausalLmConfig, task: Any) -> None:
        super().__init__(task)
        if not hasattr(task, "trains_causal_lm"):
            raise InputError(
                "--criterion causal_lm trains a causal LM", "Use --task causal_language_modeling"
            )

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        loss, correct = model(**sample["net_input"])
        log = {
            "ntokens": sample["ntokens"],
            "nsentences": len(sample["is_token"]),
            "sample_size": sample["nlabels"],
            **prediction_counts(loss, correct, sample),
        }
        return loss, sample["nlabels"], log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        log_predictions(logging_outputs, "loss")

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def prediction_counts(loss: Tensor, correct: Tensor, sample: dict[str, Any]) -> dict[str, Any]:
    return {"lm_loss": loss.detach(), "correct": correct, "nlabels": sample["nlabels"]}


def log_predictions(logging_outputs: list[dict[str, Any]], loss_key: str) -> None:
    """Bits for each label under `loss_key`, and `ppl` and `accuracy`."""
    loss, correct, labels = (
        sum(float(log[key]) for log in logging_outputs) for key in ("lm_loss", "correct", "nlabels")
    )
    metrics.log_scalar(loss_key, loss / (labels or 1) / math.log(2), labels, round=4)
    metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters[loss_key].avg, round=3))
    metrics.log_scalar("accuracy", correct / (labels or 1), labels, round=5)
