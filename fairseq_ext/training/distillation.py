"""The criterion `attention_distillation`: a student's attention learns to match a teacher's."""

from dataclasses import dataclass, field
from typing import Optional

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import NamedTensors
from fairseq_ext.training.criterion import SummingCriterion, total
from fairseq_ext.training.model import NetworkModel
from fairseq_ext.training.task import Log, Sample, SelfContainedTask


@dataclass
class LayerErrors:
    """The terms of attention distillation for each of a student's layers, summed over a batch."""

    mse: dict[int, Tensor] = field(default_factory=dict)
    xent: dict[int, Tensor] = field(default_factory=dict)


@dataclass
class AttentionDistillationConfig(FairseqDataclass):
    mse_factor: Optional[float] = flag(
        None, "of the squared error of head outputs (default: 1000; rerankers 0)"
    )
    xent_factor: Optional[float] = flag(
        None, "of the cross-entropy of attention weights (default: 0; rerankers 1)"
    )
    score_factor: Optional[float] = flag(
        None, "of the KL divergence from the teacher's scores (default: 10; LMs with LoRA 1)"
    )
    teacher: Optional[str] = flag(None, "the checkpoint or export of a trained hf_reranker")
    forward_batch_size: int = flag(
        32, "the most hypotheses in one tree, or in one encoder pass over pairs"
    )


@register_criterion("attention_distillation", dataclass=AttentionDistillationConfig)
class AttentionDistillationCriterion(SummingCriterion):
    """The weighing and logging of the terms. Each kind of student has a subclass for the rest."""

    default_factors: dict[str, float]
    other_metrics: dict[str, bool] = {}

    def __init_subclass__(cls) -> None:
        # fairseq resumes an optimizer only under the class name that the checkpoint holds.
        cls.__name__ = "AttentionDistillationCriterion"

    @classmethod
    def build_criterion(
        cls, cfg: AttentionDistillationConfig, task: FairseqTask
    ) -> FairseqCriterion:
        model = task.model if isinstance(task, SelfContainedTask) else None
        if not (isinstance(model, NetworkModel) and model.distillation_criterion):
            raise InputError(
                "--criterion attention_distillation has no student here",
                "Use --arch linearized_lm, or --arch hf_reranker with a --teacher",
            )
        return model.distillation_criterion(cfg, task)

    def __init__(self, cfg: AttentionDistillationConfig, task: FairseqTask) -> None:
        super().__init__(task)
        self.factors = {}
        for name, default in self.default_factors.items():
            given = getattr(cfg, f"{name}_factor")
            self.factors[name] = default if given is None else given
            check_range(f"--{name}-factor", self.factors[name], 0)
        self.uses_attention = bool(self.factors["mse"] or self.factors["xent"])
        layers = self.prepare_student(cfg, task.model)
        self.layers = layers if self.uses_attention else []
        if not self.layers and not self.factors.get("score"):
            raise InputError(
                "the loss has no term left in it",
                "Give a factor above 0, and leave at least one layer with a feature map to learn",
            )

    def prepare_student(self, cfg: AttentionDistillationConfig, model: NetworkModel) -> list[int]:
        """Gives the layers that can learn."""
        raise NotImplementedError

    def compare(self, model: nn.Module, sample: Sample) -> tuple[LayerErrors, NamedTensors, Log]:
        """Each layer's errors, any further terms by name, and what else to log."""
        raise NotImplementedError

    @property
    def metrics(self) -> dict[str, bool]:
        """What validation logs, and whether higher is better."""
        terms = [name for name, factor in self.factors.items() if factor]
        keys = [f"{t}_layer_{i}" for t in terms if t != "score" for i in self.layers]
        keys += ["loss", *(f"{term}_loss" for term in terms)]
        return dict.fromkeys(keys, False) | self.other_metrics

    def forward(
        self, model: nn.Module, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        """Each term is a sum over tokens or over lists, by whose number fairseq then divides."""
        errors, terms, log = self.compare(model, sample)
        for name, layers in vars(errors).items():
            if layers:
                terms[name] = torch.stack(list(layers.values())).mean()
            if not model.training:
                log |= {f"{name}_layer_{i}": error for i, error in layers.items()}
        # A term whose factor is 0 stays in: DDP wants a gradient for the score head too.
        loss = torch.stack([self.factors[name] * term for name, term in terms.items()]).sum()
        log |= {f"{name}_loss": term.detach() for name, term in terms.items()}
        log |= {"loss": loss.detach(), "ntokens": sample["ntokens"]}
        return loss, log["sample_size"], log

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        """In nats and without the factors, which only `loss` has."""
        size = total(logs, "sample_size")
        for key in logs[0]:
            if key == "loss" or key.startswith(("mse_", "xent_", "score_")):
                priority = 1000 if "_layer_" in key else 10
                metrics.log_scalar(key, total(logs, key) / (size or 1), size, priority, round=6)
