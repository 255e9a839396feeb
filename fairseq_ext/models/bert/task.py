"""The task `bert_pretraining`: masked language modelling with next-sentence prediction."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from fairseq.data import EpochBatchIterator
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task
from omegaconf import II, DictConfig

from fairseq_ext.engine.tokens import plain_tokenizer, warn_of_unknown_tokens
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.bert.corpus import tokenize_text
from fairseq_ext.models.bert.dataset import MaskedDataset
from fairseq_ext.models.bert.masking import Masking
from fairseq_ext.training import flag
from fairseq_ext.training.split_files import require_file
from fairseq_ext.training.task import SelfContainedTask, SelfContainedTaskConfig

logger = logging.getLogger(__name__)


@dataclass
class BertPretrainingConfig(SelfContainedTaskConfig):
    max_positions: int = flag(128, "the most tokens of a sequence, special ones included")
    mask_prob: float = flag(0.15, "the share of tokens to predict")
    max_predictions: Optional[int] = flag(None, "the most tokens to predict in one sequence")
    mask_whole_words: bool = flag(False, "predict all the pieces of a word or none")
    nsp_weight: float = flag(
        1.0, "of the next-sentence loss; 0 gives plain MLM on single sequences"
    )
    seed: int = II("common.seed")


@register_task("bert_pretraining", dataclass=BertPretrainingConfig)
class BertPretrainingTask(SelfContainedTask):
    criteria = ("mlm_nsp",)

    def __init__(self, cfg: BertPretrainingConfig, **_: object) -> None:
        super().__init__(cfg)
        if not 0 < cfg.mask_prob <= 1:
            raise InputError(f"--mask-prob is {cfg.mask_prob}", "Give a number above 0, up to 1")
        if cfg.max_predictions is not None:
            check_range("--max-predictions", cfg.max_predictions, 1)
        check_range("--nsp-weight", cfg.nsp_weight, 0)
        self.nsp_weight = cfg.nsp_weight
        maximize = {"loss": False, "mlm_loss": False, "ppl": False, "mlm_accuracy": True}
        if cfg.nsp_weight:
            maximize |= {"nsp_loss": False, "nsp_accuracy": True}
        self.check_metrics(maximize)

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> BaseFairseqModel:
        model = super().build_model(cfg, from_checkpoint)
        self.network = model.network
        if not self.nsp_weight:
            self.network.freeze_next_sentence_head()
        shortest = len(self.network.template) + 2
        check_range("--max-positions", self.cfg.max_positions, shortest, self.network.max_positions)
        return model

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: object) -> None:
        cfg, network = self.cfg, self.network
        path = require_file(
            Path(self.data_folder(split, epoch)) / f"{split}.txt", "text with a sentence per line"
        )
        corpus = tokenize_text(path, network.files["tokenizer.json"], cfg.cache_dir)
        documents, lines = len(corpus.document_offsets) - 1, len(corpus.line_offsets) - 1
        if cfg.nsp_weight and documents < 2:
            raise InputError(
                "holds one document, and next-sentence prediction needs at least two",
                "Put a blank line between documents, or give --nsp-weight 0",
                path=path,
            )
        logger.info(
            "%s: %d documents, %d lines, %d tokens", path, documents, lines, len(corpus.ids)
        )
        warn_of_unknown_tokens(path, corpus.ids, plain_tokenizer(network.files["tokenizer.json"]))
        is_training = split == cfg.train_subset
        self.datasets[split] = MaskedDataset(
            corpus,
            network.template,
            Masking(network.vocabulary, cfg.mask_prob, cfg.max_predictions, cfg.mask_whole_words),
            pairs=cfg.nsp_weight > 0,
            max_positions=cfg.max_positions,
            first_position=network.first_position,
            # Runs with different seeds are validated on the same masks.
            seed=cfg.seed if is_training else 0,
            epoch=epoch if is_training else 0,
        )

    def get_batch_iterator(
        self, dataset: MaskedDataset, *args: Any, epoch: int = 1, **kwargs: Any
    ) -> EpochBatchIterator:
        return super().get_batch_iterator(dataset.in_epoch(epoch), *args, epoch=epoch, **kwargs)
