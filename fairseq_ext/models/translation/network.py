"""A translation model as a reranker: a hypothesis scores the mean log-probability of its tokens."""

import hashlib
import json
import logging
from abc import abstractmethod
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.engine.batching import packed_batches
from fairseq_ext.errors import InputError
from fairseq_ext.models import family_part
from fairseq_ext.models.adapters.base_model import BaseModel
from fairseq_ext.models.adapters.folder import CPU, described_model, load_adapted
from fairseq_ext.models.adapters.lora import Adaptable
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.huggingface import EncoderDecoder
from fairseq_ext.models.translation.layout import TreeBatch, TreeLayout
from fairseq_ext.models.translation.tokenizer import HfReader
from fairseq_ext.models.translation.vocabulary.learning_rows import LearningRows, learning_ids
from fairseq_ext.training.checkpoint import Description, described_dtype
from fairseq_ext.training.reranking.network import RerankerNetwork

logger = logging.getLogger(__name__)

MAX_POSITIONS = 512


class TreeReranker(Adaptable, RerankerNetwork):
    """A reranker that scores by a `translator`'s log-probabilities, over prefix trees.

    That is an encoder-decoder, or a causal LM that reads the source in its prompt.
    """

    layout: TreeLayout
    translator: Any

    @property
    @abstractmethod
    def heads(self) -> list[nn.Module]:
        """The output layer, if it has a plain one."""

    @abstractmethod
    def save_stock_model(self, folder: Path) -> None:
        """Write the weights as the model's own library reads them."""

    def let_new_rows_learn(self) -> None:
        """Train the embeddings of the characters that were added, though the others are frozen."""

    def merge_new_rows(self) -> None:
        """Fold the rows that learn apart into the embeddings."""

    def use_shortlist(self, ids: Tensor) -> None:
        if isinstance(self.translator, TranslationNetwork) and self.translator.is_packed:
            self.translator.shortlist = ids
            logger.info("in training, the softmax runs over %d tokens", len(ids))
        else:
            logger.info("this model takes no shortlist, so its softmax runs over every token")

    def forward(self, batch: TreeBatch) -> Tensor:
        model = self.translator
        batch, sizes = batch.to(model.device), [tree.size for tree in batch.trees]
        # Training keeps every pass's activations anyway, and is faster in one.
        max_tokens = None if torch.is_grad_enabled() else 2 * model.batch_tokens
        groups = packed_batches(range(len(sizes)), sizes, max_tokens)
        can_pack = isinstance(model, TranslationNetwork) and model.can_pack(batch.trees)
        if batch.packed and can_pack and len(groups) == 1:
            return batch.means(model.log_probabilities(batch.packed))
        passes = (model.lay_out([batch.trees[i] for i in group]) for group in groups)
        return batch.means(torch.cat([model.log_probabilities(each) for each in passes]))


class TranslationReranker(TreeReranker):
    """A model of transformers."""

    trained_parts = (*Adaptable.trained_parts, ".learning_rows.")

    def __init__(
        self,
        spec: ModelSpec,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        raw_files: dict[str, str],
        limit: int,
    ) -> None:
        super().__init__()
        head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
        self.has_own_head = head is not None and head.weight is not embeddings.weight
        # A chat template is filled in once, or today's date in it could change the scores.
        if not model.config.is_encoder_decoder:
            spec = spec.for_causal_lm(tokenizer)
        elif spec.prompt:
            spec = replace(spec, prompt=spec.prompt.for_model(str(spec), tokenizer))
        self.raw_files, self.settings = raw_files, {**spec.settings, "max_positions": limit}
        if model.config.is_encoder_decoder:
            self.translator, reader = EncoderDecoder(model), HfReader(spec, model, tokenizer)
            reader.max_length = min(reader.max_length, limit)
        elif spec.prompt and spec.prompt.holds_source:
            as_translator = family_part("lm", "network:as_translator")
            self.translator, reader = as_translator(str(spec), model, tokenizer, spec.prompt, limit)
        else:
            raise InputError(
                "a causal LM learns its languages and its source from a prompt that holds {source}",
                "Give one such as 'English: {source}\\nGerman: '",
                path=str(spec),
            )
        self._new_ids = learning_ids(tokenizer)
        identity = hashlib.sha256(json.dumps([self.settings, raw_files], sort_keys=True).encode())
        packs = model.config.is_encoder_decoder and model.config.model_type in ARCHITECTURES
        self.layout = TreeLayout(identity.hexdigest(), reader, packs)

    @classmethod
    def from_pretrained(
        cls,
        spec: ModelSpec,
        limit: int = MAX_POSITIONS,
        dtype: torch.dtype = torch.float32,
        meant_for: torch.device = CPU,
    ) -> "TranslationReranker":
        if pretrained.load_config(name := str(spec)).is_encoder_decoder:
            model = load_adapted(AutoModelForSeq2SeqLM, name, dtype, meant_for)
        else:
            model = family_part("lm", "stored:load_stock_lm")(name, dtype, meant_for).model
        tokenizer = pretrained.load_tokenizer(name)
        return cls(
            spec, model, tokenizer, pretrained.model_files(model, tokenizer, raw=True), limit
        )

    @classmethod
    def from_description(
        cls, spec: ModelSpec, description: Description, limit: int, dtype: torch.dtype
    ) -> "TranslationReranker":
        """Build the network without adapters, and without weights but those of a base model."""
        files, base = description["raw_files"], BaseModel.described_in(description)
        is_causal = not pretrained.stored_config(files).is_encoder_decoder
        auto_class = AutoModelForCausalLM if is_causal else AutoModelForSeq2SeqLM
        name = str(base.find(spec.files.get("pretrained-model"))) if base else None
        model = described_model(auto_class, files, name, dtype)
        if description["has_own_head"] and not base:  # flan-t5 and mT5 claim to have none.
            head = model.get_output_embeddings()
            head.weight = nn.Parameter(torch.empty_like(head.weight))
        network = cls(spec, model, pretrained.stored_tokenizer(files, raw=True), files, limit)
        network.base_model, network.files_dtype = base, described_dtype(description)
        if description.get("has_learning_rows"):
            network.let_new_rows_learn()
        return network

    @property
    def stock_model(self) -> PreTrainedModel:
        return self.translator.model

    def description(self) -> Description:
        settings = {**self.settings, "lora": self.lora and asdict(self.lora)}
        description = self.describe_base() | Description(
            settings=settings, files={}, raw_files=self.raw_files, has_own_head=self.has_own_head
        )
        if self._learning_rows:
            description["has_learning_rows"] = True
        return description

    @property
    def _learning_rows(self) -> LearningRows | None:
        is_encoder_decoder = isinstance(self.translator, EncoderDecoder)
        return self.translator.learning_rows if is_encoder_decoder else None

    def let_new_rows_learn(self) -> None:
        if self._new_ids and isinstance(self.translator, EncoderDecoder):
            self.translator.learning_rows = LearningRows(self.stock_model, self._new_ids)

    def merge_new_rows(self) -> None:
        if self._learning_rows:
            self._learning_rows.merge()
            self.translator.learning_rows = None

    @property
    def heads(self) -> list[nn.Module]:
        return [self.stock_model.get_output_embeddings()]

    def save_stock_model(self, folder: Path) -> None:
        pretrained.save_model(self.stock_model, folder)
