"""The task `causal_language_modeling`: predict each token from those before it."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import ChoiceEnum
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task
from omegaconf import DictConfig

from fairseq_ext.engine.tokens import warn_of_unknown_tokens
from fairseq_ext.errors import InputError, check_range, counted
from fairseq_ext.models.lm.corpus import find_split, tokenize_documents
from fairseq_ext.models.lm.dataset import LmDataset
from fairseq_ext.training import flag
from fairseq_ext.training.task import SelfContainedTask, SelfContainedTaskConfig

logger = logging.getLogger(__name__)

PackChoice: Any = ChoiceEnum(["none", "lines", "documents"])


@dataclass
class CausalLanguageModelingConfig(SelfContainedTaskConfig):
    max_positions: int = flag(512, "the most tokens of a sequence")
    pack: PackChoice = flag(
        "none", "fill each sequence with lines, or with documents that blank lines end"
    )
    isolate_documents: bool = flag(False, "keep packed lines or documents from seeing each other")


@register_task("causal_language_modeling", dataclass=CausalLanguageModelingConfig)
class CausalLanguageModelingTask(SelfContainedTask):
    criteria = ("causal_lm", "attention_distillation")

    def __init__(self, cfg: CausalLanguageModelingConfig, **_: object) -> None:
        super().__init__(cfg)
        if cfg.isolate_documents and str(cfg.pack) == "none":
            raise InputError(
                "--isolate-documents is for packed text", "Add --pack lines or --pack documents"
            )

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> BaseFairseqModel:
        super().build_model(cfg, from_checkpoint)
        limit = self.model.network.max_positions or float("inf")
        check_range("--max-positions", self.cfg.max_positions, 1, limit)
        return self.model

    def build_criterion(self, cfg: DictConfig, from_checkpoint: bool = False) -> FairseqCriterion:
        criterion = super().build_criterion(cfg, from_checkpoint)
        self.check_metrics(criterion.metrics)
        return criterion

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: object) -> None:
        cfg, tokenizer, pack = self.cfg, self.model.network.tokenizer, str(self.cfg.pack)
        path = find_split(self.data_folder(split, epoch), split)
        corpus = tokenize_documents(path, tokenizer, cfg.cache_dir, join_lines=pack == "documents")
        sizes = np.diff(corpus["document_offsets"])
        logger.info("%s: %d texts, %d tokens", path, len(sizes), len(corpus["ids"]))
        if pack == "none" and (long := (sizes > cfg.max_positions).sum()):
            logger.warning(
                "%s: %s over --max-positions, and read in parts",
                path,
                counted(long, "text is", "texts are"),
            )
        warn_of_unknown_tokens(path, corpus["ids"], tokenizer.backend)
        self.datasets[split] = LmDataset(
            corpus,
            cfg.max_positions,
            pack=pack != "none",
            isolate=cfg.isolate_documents,
            shuffle=split == cfg.train_subset,
        )
