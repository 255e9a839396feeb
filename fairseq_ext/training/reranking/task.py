"""The task `nbest_reranking`: learn to pick the best hypothesis of each list."""

import logging
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Optional

import numpy as np
from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import ChoiceEnum
from fairseq.logging import metrics
from fairseq.logging.meters import MetersDict
from fairseq.tasks import register_task
from omegaconf import DictConfig
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.lists import FORMATS
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.training import flag
from fairseq_ext.training.distillation import AttentionDistillationCriterion
from fairseq_ext.training.reranking.criterion import KLRerankingCriterion
from fairseq_ext.training.reranking.dataset import (
    NBestDataset,
    label_split,
    target_ids,
    tokenize_split,
)
from fairseq_ext.training.reranking.split import NBestSplit
from fairseq_ext.training.task import (
    Log,
    RestoringTaskConfig,
    Sample,
    SelfContainedTask,
    SelfContainedTaskConfig,
)
from fairseq_ext.tuning.metrics import METRICS, get_metric
from fairseq_ext.tuning.metrics.base import Metric

logger = logging.getLogger(__name__)

MetricChoice: Any = ChoiceEnum(list(METRICS))
# Whose picks validation scores, as the prefix of the logged key.
_PICKERS = ("", "decoder_", "oracle_")
_FOR_LABELS = ScoringOptions(cut_long_texts=True)  # Training cuts its own inputs too.


class RerankingTask(SelfContainedTask):
    """What the tasks that train a reranker share: their criteria and their validation metric."""

    def __init__(self, cfg: RestoringTaskConfig, metric: Metric) -> None:
        super().__init__(cfg)
        self.metric = metric
        self.forward_batch_size: int | None = None

    def build_criterion(self, cfg: DictConfig, from_checkpoint: bool = False) -> FairseqCriterion:
        # Data workers lay batches out, so every criterion for lists has this flag.
        self.forward_batch_size = getattr(cfg, "forward_batch_size", None)
        if self.forward_batch_size is None:
            raise InputError(
                f"--criterion {cfg._name} cannot train a reranker",
                "Use --criterion kl_divergence_reranking",
            )
        return super().build_criterion(cfg, from_checkpoint)

    def validation_counts(self, scores: Tensor, sample: Sample) -> dict[str, float]:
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

    def reduce_metrics(self, logging_outputs: list[Log], criterion: FairseqCriterion) -> None:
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

    def _corpus_score(self, picker: str, meters: MetersDict) -> float:
        return round(self.metric.score([meters[key].sum for key in self._count_keys(picker)]), 4)


@dataclass
class NBestRerankingConfig(SelfContainedTaskConfig):
    target_metric: MetricChoice = flag(
        "bleu", "what makes a hypothesis good; `file` reads SPLIT.scores"
    )
    metric_model: Optional[str] = flag(None, "for comet or metricx: a hub name or a folder")
    metric_tokenize: Optional[str] = flag(
        None, "a sacrebleu tokenizer, such as zh or char (default: by the script)"
    )
    format: Optional[str] = flag(
        None, f"the format of SPLIT.nbest (default: detected): {', '.join(FORMATS)}"
    )
    # Not None: fairseq hands this flag to its generation settings too, which want a number.
    beam: int = flag(0, "the list size, for a format without ids")
    remove_bpe: Optional[str] = field(
        default=None,
        metadata={"help": "join the subwords of hypotheses", "argparse_const": "subword_nmt"},
    )
    unescape: bool = flag(False, "undo Moses escapes in hypotheses")
    text_key: Optional[str] = flag(None, "where a pool's JSON lines have their text")
    shortlist: bool = flag(
        False, "train a translation model's softmax over only the tokens of the training targets"
    )


@register_task("nbest_reranking", dataclass=NBestRerankingConfig)
class NBestRerankingTask(RerankingTask):
    def __init__(self, cfg: NBestRerankingConfig, **_: object) -> None:
        super().__init__(cfg, get_metric(str(cfg.target_metric), cfg.metric_tokenize))
        self.has_teacher = self.adds_reference = False
        self.reads_hypotheses = True

    def build_criterion(self, cfg: DictConfig, from_checkpoint: bool = False) -> FairseqCriterion:
        criterion = super().build_criterion(cfg, from_checkpoint)
        self.has_teacher = isinstance(criterion, AttentionDistillationCriterion)
        own = criterion.metrics if self.has_teacher else {"loss": False}
        if isinstance(criterion, KLRerankingCriterion):
            self.adds_reference = criterion.reference_weight > 0
            self.reads_hypotheses = criterion.kl_weight > 0
        picks = {self.metric.name: self.metric.higher_is_better} if self.reads_hypotheses else {}
        self.check_metrics(own | picks)
        return criterion

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: object) -> None:
        cfg, is_training = self.cfg, split == self.cfg.train_subset
        # A learned metric's model is let go once the labels are made.
        model = f"={cfg.metric_model}" if cfg.metric_model else ""
        judge = load_metric(self.metric.name + model, cfg.metric_tokenize, _FOR_LABELS)
        files = NBestSplit(
            self.data_folder(split, epoch),
            split,
            ReadingOptions.of(cfg),
            needs_references=judge.needs_references,
            uses_scores=self.metric.is_given,
            # A student learns from its teacher, and needs labels only to be chosen by the metric.
            needs_labels=not self.has_teacher
            or (not is_training and cfg.best_checkpoint_metric == self.metric.name),
            adds_reference=self.adds_reference,
            reads_hypotheses=self.reads_hypotheses,
        )
        is_labelled = not self.has_teacher or (not is_training and files.has_labels)
        labels = (
            label_split(files, judge, cfg.cache_dir)
            if is_labelled and self.reads_hypotheses
            else None
        )
        layout = self.model.network.layout
        tokens = tokenize_split(files, layout, cfg.cache_dir)
        if cfg.shortlist and is_training:
            self.model.network.use_shortlist(target_ids(tokens))
        self.datasets[split] = NBestDataset(
            layout,
            self.metric,
            self.forward_batch_size,
            is_training,
            tokens,
            labels,
            self.adds_reference,
        )
        lists = len(self.datasets[split])
        # Each list's first text is its source.
        hypotheses = tokens["list_offsets"][-1] - lists * (1 + self.adds_reference)
        logger.info("%s: %d lists with %d hypotheses", files.nbest, lists, hypotheses)
