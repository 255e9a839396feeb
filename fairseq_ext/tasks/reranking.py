"""What the tasks that train a reranker share: their criterion and their validation metric."""

from functools import partial
from typing import Any

import numpy as np
from fairseq.logging import metrics
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.rerank.metrics import Metric
from fairseq_ext.tasks.self_contained import RestoringTaskConfig, SelfContainedTask

# Whose picks validation scores, as the prefix of the logged key.
_PICKERS = ("", "decoder_", "oracle_")


class RerankingTask(SelfContainedTask):
    def __init__(self, cfg: RestoringTaskConfig, metric: Metric) -> None:
        super().__init__(cfg)
        self.metric = metric
        self.forward_batch_size: int | None = None

    def build_criterion(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if not hasattr(cfg, "forward_batch_size"):
            raise InputError(
                f"--criterion {cfg._name} cannot train a reranker",
                "Use --criterion kl_divergence_reranking",
            )
        self.forward_batch_size = cfg.forward_batch_size  # Data workers lay batches out.
        return super().build_criterion(cfg, from_checkpoint)

    def validation_counts(self, scores: Tensor, sample: dict[str, Any]) -> dict[str, float]:
        """The summed statistics of everyone's picks, as scalars that ranks can add up."""
        sums = np.zeros((len(_PICKERS), self.metric.width))
        lists = zip(scores.cpu().split(sample["sizes"]), sample["statistics"], strict=True)
        for (row, statistics), decoder_pick in zip(lists, sample["decoder_picks"], strict=True):
            sums += statistics[
                [int(row.argmax()), decoder_pick, self.metric.oracle_pick(statistics)]
            ]
        return {
            key: value
            for picker, row in zip(_PICKERS, sums.tolist(), strict=True)
            for key, value in zip(self._count_keys(picker), row, strict=True)
        }

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        validated = [log for log in logging_outputs if self._count_keys("")[0] in log]
        if not validated:
            return
        metrics.log_scalar_sum("nlists", sum(int(log["sample_size"]) for log in validated), 30)
        for picker in _PICKERS:
            for key in self._count_keys(picker):
                metrics.log_scalar_sum(key, sum(float(log[key]) for log in validated))
            metrics.log_derived(picker + self.metric.name, partial(self._corpus_score, picker))

    def _count_keys(self, picker: str) -> list[str]:
        return [f"_{picker}count_{column}" for column in range(self.metric.width)]

    def _corpus_score(self, picker: str, meters: Any) -> float:
        return round(self.metric.score([meters[key].sum for key in self._count_keys(picker)]), 4)
