"""The task `discriminative_reranking_nmt`, with the flags and data of fairseq's DrNMT example."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.dataclass import ChoiceEnum
from fairseq.logging.meters import MetersDict
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task
from omegaconf import II, DictConfig
from torch import Tensor

from fairseq_ext.errors import InputError, check_range, counted
from fairseq_ext.models.drnmt.dataset import BinarizedDataset, part_names, read_split
from fairseq_ext.models.drnmt.layout import DrnmtLayout
from fairseq_ext.models.drnmt.vocabulary import Vocabulary, read_symbols
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import DESCRIPTION_KEY, read_checkpoint
from fairseq_ext.training.reranking.task import RerankingTask
from fairseq_ext.training.task import RestoringTaskConfig, Sample
from fairseq_ext.tuning.metrics import get_metric

logger = logging.getLogger(__name__)

MetricChoice: Any = ChoiceEnum(["bleu", "ter"])


@dataclass
class DrnmtTaskConfig(RestoringTaskConfig):
    num_data_splits: int = flag(1, "epochs take split1 to splitN in turn; DATA is split1")
    no_shuffle: bool = flag(False, "batch the lists in file order")
    max_positions: int = flag(512, "the most tokens of a source and one hypothesis together")
    include_src: bool = flag(False, "let the model read the source")
    mt_beam: int = flag(50, "the hypotheses of each list")
    eval_target_metric: bool = flag(False, "log the metric of the model's picks in validation")
    target_metric: MetricChoice = flag("bleu", "the metric whose files label the hypotheses")
    seed: int = II("common.seed")
    reset_optimizer: bool = II("checkpoint.reset_optimizer")


@register_task("discriminative_reranking_nmt", dataclass=DrnmtTaskConfig)
class DrnmtTask(RerankingTask):
    layout: DrnmtLayout  # The model sets it.

    def __init__(self, cfg: DrnmtTaskConfig, from_checkpoint: bool = False, **_: object) -> None:
        super().__init__(cfg, get_metric(str(cfg.target_metric)))
        check_range("--mt-beam", cfg.mt_beam, 1)
        check_range("--num-data-splits", cfg.num_data_splits, 1)
        self.vocabulary = Vocabulary(read_symbols(Path(cfg.data) / "input_src" / "dict.txt"))
        self.network_flags = {"include_src": cfg.include_src, "max_positions": cfg.max_positions}
        self.loads_examples_checkpoint = False
        self.folders = [Path(cfg.data)]
        if from_checkpoint:  # Nothing is trained or saved.
            return
        self.folders = _split_folders(cfg.data, cfg.num_data_splits)
        if cfg.best_checkpoint_metric == self.metric.name and not cfg.eval_target_metric:
            raise InputError(
                f"--best-checkpoint-metric {self.metric.name} is not logged",
                "Add --eval-target-metric",
            )
        self.check_metrics({"loss": False, self.metric.name: self.metric.higher_is_better})

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> BaseFairseqModel:
        self.loads_examples_checkpoint = (
            from_checkpoint and DESCRIPTION_KEY not in self.state.state_dict
        )
        return super().build_model(cfg, from_checkpoint)

    def weights_to_restore(self) -> dict[str, Tensor]:
        return read_checkpoint(str(self._checkpoint_to_restore()))["model"]

    @property
    def restores_optimizer(self) -> bool:
        if DESCRIPTION_KEY in self.state.state_dict or self.cfg.reset_optimizer:
            return False
        return self._checkpoint_to_restore() != self.cfg.finetune_from_model

    def has_sharded_data(self, split: str) -> bool:
        return len(self.folders) > 1

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: object) -> None:
        cfg = self.cfg
        is_training = split == cfg.train_subset
        folder = self.folders[(epoch - 1) % len(self.folders) if is_training else 0]
        self._check_dictionaries(folder)
        parts = [
            read_split(
                folder,
                name,
                self.metric.name,
                beam=cfg.mt_beam,
                include_src=cfg.include_src,
                columns=1 + self.metric.width
                if cfg.eval_target_metric and not is_training
                else None,
            )
            for name in (part_names(folder, split) if is_training or combine else [split])
        ]
        shuffle = is_training and not cfg.no_shuffle
        self.datasets[split] = dataset = BinarizedDataset(
            self.layout, self.metric, self.forward_batch_size, shuffle, parts, cfg.mt_beam
        )
        logger.info("%s: %d lists of %s", folder, len(dataset), split)
        if dataset.truncated_lists:
            logger.warning(
                "%s: %s too long, and will be cut",
                split,
                counted(dataset.truncated_lists, "list is", "lists are"),
            )

    def _check_dictionaries(self, folder: Path) -> None:
        for path in sorted(folder.glob("input_*/dict.txt")):
            if read_symbols(path) != self.vocabulary.symbols:
                raise InputError(
                    f"differs from {Path(self.cfg.data) / 'input_src' / 'dict.txt'}",
                    "Binarise sources and hypotheses with the same --srcdict",
                    path=path,
                )

    def validation_counts(self, scores: Tensor, sample: Sample) -> dict[str, float]:
        return super().validation_counts(scores, sample) if self.cfg.eval_target_metric else {}

    def _corpus_score(self, picker: str, meters: MetersDict) -> float:
        """TER is a fraction, as in the example: a resumed run compares it with its best so far."""
        score = super()._corpus_score(picker, meters)
        return round(score / 100, 6) if self.metric.name == "ter" else score


def _split_folders(data: str, count: int) -> list[Path]:
    first = Path(data)
    if count == 1:
        return [first]
    if not re.search(r"(?<![0-9])1$", first.name):
        raise InputError(
            f"--num-data-splits is {count}, but this is not the first of numbered folders",
            "Give the folder split1, or --num-data-splits 1",
            path=data,
        )
    folders = [first.with_name(f"{first.name[:-1]}{number}") for number in range(1, count + 1)]
    for folder in folders:
        if not folder.is_dir():
            remedy = "Set --num-data-splits to the --num-shards that the data was prepared with"
            raise InputError("no such folder", remedy, path=folder)
    return folders
