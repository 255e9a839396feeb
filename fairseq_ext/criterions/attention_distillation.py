"""The criterion `attention_distillation`: a student's attention learns to match a teacher's."""

from dataclasses import dataclass, field
from typing import Any, Optional

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from fairseq_ext.criterions.causal_lm import log_predictions, prediction_counts
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.nn.losses import LayerErrors, kl_reranking_loss

_LM_FACTORS = {"mse": 1000.0, "xent": 0.0, "score": 0.0}
_RERANKER_FACTORS = {"mse": 0.0, "xent": 1.0, "score": 10.0}


@dataclass
class AttentionDistillationConfig(FairseqDataclass):
    mse_factor: Optional[float] = field(
        default=None,
        metadata={"help": "of the squared error of head outputs (default: 1000; rerankers 0)"},
    )
    xent_factor: Optional[float] = field(
        default=None,
        metadata={"help": "of the cross-entropy of attention weights (default: 0; rerankers 1)"},
    )
    score_factor: Optional[float] = field(
        default=None,
        metadata={"help": "of the KL divergence from a teaching reranker's scores (default: 10)"},
    )
    teacher: Optional[str] = field(
        default=None, metadata={"help": "the checkpoint or export of a trained hf_reranker"}
    )
    forward_batch_size: int = field(
        default=32,
        metadata={"help": "the most hypotheses in one tree, or in one encoder pass over pairs"},
    )


@register_criterion("attention_distillation", dataclass=AttentionDistillationConfig)
class AttentionDistillationCriterion(FairseqCriterion):
    def __init__(self, cfg: AttentionDistillationConfig, task: Any) -> None:
        super().__init__(task)
        model: Any = getattr(task, "model", None)
        is_lm = hasattr(model, "prepare_transfer")
        if not is_lm and not hasattr(model, "learn_from"):
            raise InputError(
                "--criterion attention_distillation has no student here",
                "Use --arch linearized_lm, or --arch hf_reranker with a --teacher",
            )
        self.factors = _factors(cfg, _LM_FACTORS if is_lm else _RERANKER_FACTORS)
        attends = bool(self.factors["mse"] or self.factors["xent"])
        self.teacher: Any = None
        if is_lm:
            if cfg.teacher or cfg.score_factor:
                raise InputError(
                    "a linearized model is its own teacher, and has no lists to score",
                    "Leave out --teacher and --score-factor",
                )
            self.layers = model.prepare_transfer()
        else:
            check_range("--forward-batch-size", cfg.forward_batch_size, 1)
            self.teacher = model.learn_from(cfg.teacher, attention=attends)
            self.layers = list(range(len(self.teacher.layers)))
        self.layers = self.layers if attends else []
        if not self.layers and not self.factors["score"]:
            raise InputError(
                "the loss has no term left in it",
                "Give a factor above 0, and leave at least one layer with a feature map to learn",
            )

    @property
    def metrics(self) -> dict[str, bool]:
        """What validation logs, and whether higher is better."""
        terms = [name for name, factor in self.factors.items() if factor]
        keys = [f"{t}_layer_{i}" for t in terms if t != "score" for i in self.layers]
        keys += ["loss", *(f"{term}_loss" for term in terms)]
        return dict.fromkeys(keys, False) | (
            {} if self.teacher else {"ppl": False, "accuracy": True}
        )

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """Each term is a sum over tokens or over lists, by whose number fairseq then divides."""
        run = self._run_reranker if self.teacher else self._run_lm
        errors, terms, log = run(model, sample)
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

    def _run_lm(self, model: Any, sample: dict[str, Any]) -> tuple[LayerErrors, Any, Any]:
        transfer = {"is_token": sample["is_token"], "with_weights": self.factors["xent"] > 0}
        errors = model(transfer=transfer, **sample["net_input"])
        log = {"sample_size": sample["ntokens"], "nsentences": len(sample["is_token"])}
        if not model.training:  # The student as it will run, on its own states.
            loss, correct = model(**sample["net_input"])
            log |= prediction_counts(loss, correct, sample)
        return errors, {}, log

    def _run_reranker(self, model: Any, sample: dict[str, Any]) -> tuple[LayerErrors, Any, Any]:
        batch, sizes = sample["net_input"]["batch"], sample["sizes"]
        scores, expected, errors = self.teacher.compare(
            model, batch, self.layers, mse=self.factors["mse"] > 0, xent=self.factors["xent"] > 0
        )
        divergence = kl_reranking_loss(scores, expected, sizes, minmax=False, temperature=1)
        log = {"sample_size": len(sizes), "nsentences": len(sizes)}
        if not model.training and "statistics" in sample:
            log |= self.task.validation_counts(scores, sample)
        return errors, {"score": divergence}, log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        """In nats and without the factors, which only `loss` has."""
        size = sum(float(log["sample_size"]) for log in logging_outputs)
        for key in logging_outputs[0]:
            if key == "loss" or key.startswith(("mse_", "xent_", "score_")):
                total = sum(float(log[key]) for log in logging_outputs)
                priority = 1000 if "_layer_" in key else 10
                metrics.log_scalar(key, total / (size or 1), size, priority, round=6)
        if "lm_loss" in logging_outputs[0]:
            log_predictions(logging_outputs, "_lm_loss")

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _factors(cfg: AttentionDistillationConfig, defaults: dict[str, float]) -> dict[str, float]:
    given = {name: getattr(cfg, f"{name}_factor") for name in defaults}
    factors = {name: defaults[name] if value is None else value for name, value in given.items()}
    for name, factor in factors.items():
        check_range(f"--{name}-factor", factor, 0)
    return factors
