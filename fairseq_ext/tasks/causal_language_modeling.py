"""The task `causal_language_modeling`: predict each token from those before it."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from fairseq.dataclass import ChoiceEnum
from fairseq.tasks import register_task

from fairseq_ext.data.lm_corpus import find_split, tokenize_documents
from fairseq_ext.data.lm_dataset import LmDataset
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.nn.checkpoint import LM_KINDS
from fairseq_ext.tasks.self_contained import SelfContainedTask, SelfContainedTaskConfig

logger = logging.getLogger(__name__)

PackChoice: Any = ChoiceEnum(["none", "lines", "documents"])


@dataclass
class CausalLanguageModelingConfig(SelfContainedTaskConfig):
    max_positions: int = field(default=512, metadata={"help": "the most tokens of a sequence"})
    pack: PackChoice = field(
        default="none",
        metadata={"help": "fill each sequence with lines, or with documents that blank lines end"},
    )
    isolate_documents: bool = field(
        default=False, metadata={"help": "keep packed lines or documents from seeing each other"}
    )


@register_task("causal_language_modeling", dataclass=CausalLanguageModelingConfig)
class CausalLanguageModelingTask(SelfContainedTask):
    trains_causal_lm = True

    def __init__(self, cfg: CausalLanguageModelingConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        if cfg.isolate_documents and str(cfg.pack) == "none":
            raise InputError(
                "--isolate-documents is for packed text", "Add --pack lines or --pack documents"
            )

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if cfg._name not in LM_KINDS:
            raise InputError(
                f"--arch {cfg._name} is not a causal LM", "Use --arch hf_causal_lm or linearized_lm"
            )
        self.model = super().build_model(cfg, from_checkpoint)
        limit = self.model.network.max_positions or float("inf")
        check_range("--max-positions", self.cfg.max_positions, 1, limit)
        return self.model

    def build_criterion(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if cfg._name not in ("causal_lm", "attention_distillation"):
            raise InputError(
                f"--criterion {cfg._name} cannot train a causal LM",
                "Use --criterion causal_lm or attention_distillation",
            )
        criterion = super().build_criterion(cfg, from_checkpoint)
        self.check_metrics(criterion.metrics)
        return criterion

    def load_dataset(
        self, split: str, combine: bool = False, epoch: int = 1, **kwargs: Any
    ) -> None:
        cfg, tokenizer, pack = self.cfg, self.model.network.tokenizer, str(self.cfg.pack)
        path = find_split(self.data_folder(split, epoch), split)
        corpus = tokenize_documents(path, tokenizer, cfg.cache_dir, join_lines=pack == "documents")
        sizes = np.diff(corpus["document_offsets"])
        logger.info("%s: %d texts, %d tokens", path, len(sizes), len(corpus["ids"]))
        if pack == "none" and (long := (sizes > cfg.max_positions).sum()):
            logger.warning("%s: %d texts exceed --max-positions and are read in parts", path, long)
        self.datasets[split] = LmDataset(
            corpus,
            tokenizer.start,
            cfg.max_positions,
            pack=pack != "none",
            isolate=cfg.isolate_documents,
            shuffle=split == cfg.train_subset,
        )
