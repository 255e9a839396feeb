"""`attention_distillation` for linear attention, which learns from the softmax it replaces."""

from torch import nn

from fairseq_ext.errors import InputError
from fairseq_ext.lm.criterion import log_predictions, prediction_counts
from fairseq_ext.storage.checkpoint import NamedTensors
from fairseq_ext.training.distillation import (
    AttentionDistillationConfig,
    AttentionDistillationCriterion,
    LayerErrors,
)
from fairseq_ext.training.model import NetworkModel
from fairseq_ext.training.task import Log, Sample


class LinearAttentionCriterion(AttentionDistillationCriterion):
    default_factors = {"mse": 1000.0, "xent": 0.0}
    other_metrics = {"ppl": False, "accuracy": True}

    def prepare_student(self, cfg: AttentionDistillationConfig, model: NetworkModel) -> list[int]:
        if cfg.teacher or cfg.score_factor:
            raise InputError(
                "a linearized model is its own teacher, and has no lists to score",
                "Leave out --teacher and --score-factor",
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

    @classmethod
    def reduce_metrics(cls, logs: list[Log]) -> None:
        super().reduce_metrics(logs)
        if "lm_loss" in logs[0]:
            log_predictions(logs, "_lm_loss")
