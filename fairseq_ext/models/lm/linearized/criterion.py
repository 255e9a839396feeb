"""`attention_distillation` for linear attention, which learns from the softmax it replaces."""

from torch import nn

from fairseq_ext.errors import InputError
from fairseq_ext.models.lm.criterion import log_predictions, prediction_counts
from fairseq_ext.training.checkpoint import NamedTensors
from fairseq_ext.training.distillation import (
    AttentionDistillationConfig,
    AttentionDistillationCriterion,
    LayerErrors,
)
from fairseq_ext.training.model import NetworkModel
from fairseq_ext.training.task import Log, Sample


class _LinearizedCriterion(AttentionDistillationCriterion):
    other_metrics = {"ppl": False, "accuracy": True}

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        super().reduce_metrics(logs)
        if "lm_loss" in logs[0]:
            log_predictions(logs, "_lm_loss")


class LinearAttentionCriterion(_LinearizedCriterion):
    """Stage 1: each layer's feature maps and gate learn by themselves."""

    default_factors = {"mse": 1000.0, "xent": 0.0}

    def prepare_student(self, cfg: AttentionDistillationConfig, model: NetworkModel) -> list[int]:
        _refuse_teacher(cfg)
        if cfg.score_factor:
            raise InputError(
                "the teacher's next token is learned through adapters",
                "Give --lora-rank, or leave out --score-factor",
            )
        self.task.check_sharding(is_frozen=True)
        return model.prepare_transfer()

    def compare(self, model: nn.Module, sample: Sample) -> tuple[LayerErrors, NamedTensors, Log]:
        transfer = {"is_token": sample["is_token"], "with_weights": self.factors["xent"] > 0}
        errors = model(transfer=transfer, **sample["net_input"])
        log = {"sample_size": sample["ntokens"], "nsentences": len(sample["is_token"])}
        if not model.training:  # The student as it will run, on its own states.
            loss, correct = model(**sample["net_input"])
            log |= prediction_counts(loss, correct, sample)
        return errors, {}, log


class NextTokenCriterion(_LinearizedCriterion):
    """Stage 2: adapters learn the softmax model's distribution of the next token."""

    default_factors = {"mse": 0.0, "xent": 0.0, "score": 1.0}

    def prepare_student(self, cfg: AttentionDistillationConfig, model: NetworkModel) -> list[int]:
        _refuse_teacher(cfg)
        if self.uses_attention:
            raise InputError(
                "--mse-factor and --xent-factor train the feature maps and gates alone",
                "Leave out --lora-rank, which is for stage 2",
            )
        if model.network.head_learns:
            raise InputError(
                "the teacher and the student share their output layer",
                "Leave it out of --lora-targets",
            )
        return []

    def compare(self, model: nn.Module, sample: Sample) -> tuple[LayerErrors, NamedTensors, Log]:
        divergence, loss, correct = model(from_teacher=True, **sample["net_input"])
        log = {"sample_size": sample["nlabels"], "nsentences": len(sample["is_token"])}
        return LayerErrors(), {"score": divergence}, log | prediction_counts(loss, correct, sample)


def _refuse_teacher(cfg: AttentionDistillationConfig) -> None:
    if cfg.teacher:
        raise InputError("a linearized model is its own teacher", "Leave out --teacher")
