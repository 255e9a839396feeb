"""`attention_distillation` for a small reranker, which learns from a trained one."""

from torch import nn

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training.checkpoint import NamedTensors
from fairseq_ext.training.distillation import (
    AttentionDistillationConfig,
    AttentionDistillationCriterion,
    LayerErrors,
)
from fairseq_ext.training.model import NetworkModel
from fairseq_ext.training.reranking.loss import kl_reranking_loss
from fairseq_ext.training.task import Log, Sample


class StudentRerankerCriterion(AttentionDistillationCriterion):
    default_factors = {"mse": 0.0, "xent": 1.0, "score": 10.0}

    def prepare_student(self, cfg: AttentionDistillationConfig, model: NetworkModel) -> list[int]:
        from fairseq_ext.models.encoder.teacher import Teacher

        check_range("--forward-batch-size", cfg.forward_batch_size, 1)
        if not cfg.teacher:
            raise InputError("the student has no teacher", "Give --teacher CHECKPOINT")
        self.teacher = Teacher(cfg.teacher, model.network, uses_attention=self.uses_attention)
        return list(range(len(self.teacher.layers)))

    def compare(self, model: nn.Module, sample: Sample) -> tuple[LayerErrors, NamedTensors, Log]:
        batch, sizes = sample["net_input"]["batch"], sample["sizes"]
        scores, expected, errors = self.teacher.compare(
            model, batch, self.layers, mse=self.factors["mse"] > 0, xent=self.factors["xent"] > 0
        )
        divergence = kl_reranking_loss(scores, expected, sizes, minmax=False, temperature=1)
        log = {"sample_size": len(sizes), "nsentences": len(sizes)}
        if not model.training and "statistics" in sample:
            log |= self.task.validation_counts(scores, sample)
        return errors, {"score": divergence}, log
