"""The task `nbest_reranking`: learn to pick the best hypothesis of each list."""

import logging
from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import register_task

from fairseq_ext.data.nbest_dataset import NBestDataset, label_split, tokenize_split
from fairseq_ext.data.nbest_split import NBestSplit, ReadingOptions
from fairseq_ext.errors import InputError
from fairseq_ext.models.reranker_model import RerankerModel
from fairseq_ext.nbest import FORMATS
from fairseq_ext.rerank.metrics import METRICS, get_metric
from fairseq_ext.tasks.reranking import RerankingTask
from fairseq_ext.tasks.self_contained import SelfContainedTaskConfig

logger = logging.getLogger(__name__)

MetricChoice: Any = ChoiceEnum(list(METRICS))


@dataclass
class NBestRerankingConfig(SelfContainedTaskConfig):
    target_metric: MetricChoice = field(
        default="bleu",
        metadata={"help": "what makes a hypothesis good; `file` reads SPLIT.scores"},
    )
    metric_tokenize: Optional[str] = field(
        default=None, metadata={"help": "a sacrebleu tokenizer, such as zh, ja-mecab or char"}
    )
    format: Optional[str] = field(
        default=None,
        metadata={"help": f"the format of SPLIT.nbest (default: detected): {', '.join(FORMATS)}"},
    )
    # Not None: fairseq hands this flag to its generation settings too, which want a number.
    beam: int = field(default=0, metadata={"help": "the list size, for a format without ids"})
    remove_bpe: Optional[str] = field(
        default=None,
        metadata={"help": "join the subwords of hypotheses", "argparse_const": "subword_nmt"},
    )
    unescape: bool = field(default=False, metadata={"help": "undo Moses escapes in hypotheses"})


@register_task("nbest_reranking", dataclass=NBestRerankingConfig)
class NBestRerankingTask(RerankingTask):
    def __init__(self, cfg: NBestRerankingConfig, **kwargs: Any) -> None:
        super().__init__(cfg, get_metric(str(cfg.target_metric), cfg.metric_tokenize))
        self.has_teacher = False

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if not issubclass(ARCH_MODEL_REGISTRY.get(cfg._name, object), RerankerModel):
            raise InputError(
                f"--arch {cfg._name} is not a reranker", "Use --arch hf_reranker or ngram_reranker"
            )
        self.model = super().build_model(cfg, from_checkpoint)
        self.layout = self.model.layout
        return self.model

    def build_criterion(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        criterion = super().build_criterion(cfg, from_checkpoint)
        self.has_teacher = hasattr(criterion, "teacher")
        own = criterion.metrics if self.has_teacher else {"loss": False}
        self.check_metrics({**own, self.metric.name: self.metric.higher_is_better})
        return criterion

    def load_dataset(
        self, split: str, combine: bool = False, epoch: int = 1, **kwargs: Any
    ) -> None:
        cfg, is_training = self.cfg, split == self.cfg.train_subset
        files = NBestSplit(
            self.data_folder(split, epoch),
            split,
            ReadingOptions(cfg.format, cfg.beam or None, cfg.remove_bpe, cfg.unescape),
            needs_references=self.metric.needs_references,
            # A student learns from its teacher, and needs labels only to be chosen by the metric.
            needs_labels=not self.has_teacher
            or (not is_training and cfg.best_checkpoint_metric == self.metric.name),
        )
        is_labelled = not self.has_teacher or (not is_training and files.has_labels)
        labels = label_split(files, self.metric, cfg.cache_dir) if is_labelled else None
        tokens = tokenize_split(files, self.layout, cfg.cache_dir)
        self.datasets[split] = NBestDataset(
            tokens,
            labels,
            self.layout,
            self.metric,
            max_hypotheses=self.forward_batch_size,
            shuffle=is_training,
        )
        lists = len(self.datasets[split])
        hypotheses = tokens["list_offsets"][-1] - lists  # Each list's first text is its source.
        logger.info("%s: %d lists with %d hypotheses", files.nbest, lists, hypotheses)
