"""The criterion `kl_divergence_reranking` (DrNMT; Lee, Auli and Ranzato, ACL 2021)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training import flag
from fairseq_ext.training.criterion import SummingCriterion, total
from fairseq_ext.training.reranking.loss import kl_reranking_loss
from fairseq_ext.training.task import Log, Sample

NormChoice: Any = ChoiceEnum(["none", "minmax"])


@dataclass
class KLRerankingConfig(FairseqDataclass):
    target_dist_norm: NormChoice = flag("none", "minmax scales each list's metric values to 0..1")
    temperature: float = flag(1.0, "lower puts more of the target on the best hypotheses")
    forward_batch_size: int = flag(
        32, "the most hypotheses in one tree, or in one encoder pass over pairs"
    )
    score_scale: float = flag(1.0, "the model's scores are multiplied by this before the softmax")
    kl_weight: float = flag(1.0, "of the KL loss; with 0, only the references are read")
    reference_weight: float = flag(
        0.0, "of a translation model's cross-entropy for each token of the reference"
    )


@register_criterion("kl_divergence_reranking", dataclass=KLRerankingConfig)
class KLRerankingCriterion(SummingCriterion):
    def __init__(self, cfg: KLRerankingConfig, task: FairseqTask) -> None:
        super().__init__(task)
        if not cfg.temperature > 0:
            raise InputError(f"--temperature is {cfg.temperature}", "Give a number above 0")
        check_range("--forward-batch-size", cfg.forward_batch_size, 1)
        self.minmax = str(cfg.target_dist_norm) == "minmax"
        self.temperature, self.score_scale = cfg.temperature, cfg.score_scale
        self.kl_weight, self.reference_weight = cfg.kl_weight, cfg.reference_weight
        for name in ("score_scale", "kl_weight", "reference_weight"):
            check_range(f"--{name}".replace("_", "-"), getattr(cfg, name), 0)
        if not (self.kl_weight * self.score_scale or self.reference_weight):
            raise InputError(
                "the loss has no term left in it", "Give --kl-weight or --reference-weight above 0"
            )
        if self.reference_weight and not task.model.network.layout.gives_log_probabilities:
            raise InputError(
                "--reference-weight needs a model that gives probabilities",
                "Use --arch translation_reranker, or leave it out",
            )

    def forward(
        self, model: nn.Module, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        scores, sizes = model(**sample["net_input"]), sample["sizes"]
        terms = {}
        if self.reference_weight:  # Then each list ends with its reference.
            ends = np.cumsum(np.add(sizes, 1)) - 1
            order = on_device(
                np.append(np.delete(np.arange(len(scores)), ends), ends), scores.device
            )
            scores, references = scores.index_select(0, order).split([sum(sizes), len(sizes)])
            terms["reference_loss"] = -references.sum()
        if self.kl_weight:
            terms["kl_loss"] = kl_reranking_loss(
                self.score_scale * scores,
                sample["quality"],
                sizes,
                minmax=self.minmax,
                temperature=self.temperature,
            )
        weights = {"reference_loss": self.reference_weight, "kl_loss": self.kl_weight}
        loss = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        log = {
            "loss": loss.detach(),
            "ntokens": sample["ntokens"],
            "nsentences": len(sizes),
            "sample_size": len(sizes),
        }
        if len(terms) > 1:
            log |= {name: term.detach() for name, term in terms.items()}
        if not model.training and self.kl_weight:
            log |= self.task.validation_counts(scores, sample)
        return loss, len(sizes), log

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        lists = total(logs, "sample_size")
        for key in filter(logs[0].__contains__, ("loss", "kl_loss", "reference_loss")):
            metrics.log_scalar(key, total(logs, key) / (lists or 1) / math.log(2), lists, round=4)
