"""The criterion `causal_lm`: the cross-entropy of the next token."""

import math
from dataclasses import dataclass

from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_ext.training.criterion import SummingCriterion, total
from fairseq_ext.training.task import Log, Sample, require_task


@dataclass
class CausalLmConfig(FairseqDataclass):
    pass


@register_criterion("causal_lm", dataclass=CausalLmConfig)
class CausalLmCriterion(SummingCriterion):
    metrics = {"loss": False, "ppl": False, "accuracy": True}  # Whether higher is better.

    def __init__(self, cfg: CausalLmConfig, task: FairseqTask) -> None:
        super().__init__(task)
        require_task(task, "causal_language_modeling", "--criterion causal_lm")

    def forward(
        self, model: nn.Module, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        loss, correct = model(**sample["net_input"])
        log = {
            "ntokens": sample["ntokens"],
            "nsentences": len(sample["is_token"]),
            "sample_size": sample["nlabels"],
            **prediction_counts(loss, correct, sample),
        }
        return loss, sample["nlabels"], log

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        log_predictions(logs, "loss")


def prediction_counts(loss: Tensor, correct: Tensor, sample: Sample) -> Log:
    return {"lm_loss": loss.detach(), "correct": correct, "nlabels": sample["nlabels"]}


def log_predictions(logs: list[Log], loss_key: str) -> None:
    """Bits for each label under `loss_key`, and `ppl` and `accuracy`."""
    loss, correct, labels = (total(logs, key) for key in ("lm_loss", "correct", "nlabels"))
    metrics.log_scalar(loss_key, loss / (labels or 1) / math.log(2), labels, round=4)
    metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters[loss_key].avg, round=3))
    metrics.log_scalar("accuracy", correct / (labels or 1), labels, round=5)
