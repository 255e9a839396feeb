"""The criterion `mlm_nsp` (BERT; Devlin, Chang, Lee and Toutanova, NAACL 2019)."""

import math
from dataclasses import dataclass

from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.logging.meters import MetersDict
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_ext.training.criterion import SummingCriterion, total
from fairseq_ext.training.task import Log, Sample, require_task

_DIGITS = 4


@dataclass
class MlmNspConfig(FairseqDataclass):
    """`--nsp-weight` belongs to the task, because it also decides what the sequences are."""


@register_criterion("mlm_nsp", dataclass=MlmNspConfig)
class MlmNspCriterion(SummingCriterion):
    def __init__(self, cfg: MlmNspConfig, task: FairseqTask) -> None:
        super().__init__(task)
        require_task(task, "bert_pretraining", "--criterion mlm_nsp")
        self.nsp_weight = task.nsp_weight

    def forward(
        self, model: nn.Module, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        """fairseq divides an update's summed loss by one count, here that of the predictions.

        So a batch's mean NSP loss is multiplied by the batch's number of predictions.
        """
        loss, correct, sentence_logits = model(**sample["net_input"])
        predictions, sequences = len(sample["net_input"]["targets"]), len(sentence_logits)
        log = {
            "ntokens": sample["ntokens"],
            "nsentences": sequences,
            "sample_size": predictions,
            "mlm_loss": loss.detach(),
            "mlm_correct": correct,
        }
        if self.nsp_weight:
            labels = sample["next_sentence_labels"]
            nsp_loss = nn.functional.cross_entropy(sentence_logits.float(), labels, reduction="sum")
            weighted = self.nsp_weight * nsp_loss
            loss = loss + weighted * (predictions / sequences)
            log |= {
                "nsp_loss": nsp_loss.detach(),
                "weighted_nsp_loss": weighted.detach(),
                "nsp_correct": (sentence_logits.argmax(1) == labels).sum(),
            }
        return loss, predictions, log

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        """Each term is averaged over its own count, so batching does not change what is logged."""

        def log_mean(name: str, value: float, count: float) -> None:
            metrics.log_scalar(name, value / (count or 1), count, round=_DIGITS)

        metrics.log_derived("loss", _loss, priority=5)
        metrics.log_derived("ppl", _perplexity)
        log_mean("mlm_loss", total(logs, "mlm_loss") / math.log(2), total(logs, "sample_size"))
        log_mean("mlm_accuracy", total(logs, "mlm_correct"), total(logs, "sample_size"))
        if "nsp_loss" in logs[0]:
            pairs = total(logs, "nsentences")
            log_mean("nsp_loss", total(logs, "nsp_loss") / math.log(2), pairs)
            log_mean("nsp_accuracy", total(logs, "nsp_correct"), pairs)
            log_mean("_weighted_nsp_loss", total(logs, "weighted_nsp_loss") / math.log(2), pairs)


def _loss(meters: MetersDict) -> float:
    terms = (meters[key].avg for key in ("mlm_loss", "_weighted_nsp_loss") if key in meters)
    return round(sum(terms), _DIGITS)


def _perplexity(meters: MetersDict) -> float:
    return utils.get_perplexity(meters["mlm_loss"].avg)
