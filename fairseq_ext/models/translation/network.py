"""A translation model as a reranker: a hypothesis scores the mean log-probability of its tokens."""

import hashlib
import json
import logging
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from fairseq_ext.engine.batching import packed_batches
from fairseq_ext.engine.trees.log_probabilities import TreeModel
from fairseq_ext.errors import InputError
from fairseq_ext.models.lm.chat import as_chat
from fairseq_ext.models.lm.lora import Adaptable, LoraSettings
from fairseq_ext.models.lm.network import CausalLM
from fairseq_ext.models.lm.stored import load_stock_lm
from fairseq_ext.models.lm.tokenizer import LmTokenizer
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.base_model import BaseModel
from fairseq_ext.models.translation.huggingface import EncoderDecoder
from fairseq_ext.models.translation.layout import EncoderDecoderLayout, PromptLayout, TreeBatch
from fairseq_ext.models.translation.packed import PACKED_FAMILIES
from fairseq_ext.models.translation.tokenizer import TranslationTokenizer
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.reranking.network import RerankerNetwork

logger = logging.getLogger(__name__)

_GENERATION_FILE = "generation_config.json"


@dataclass(frozen=True)
class TranslatorSettings:
    """With `chat_template`, the prompt is a user's message in the tokenizer's template."""

    prompt: str | None = None
    chat_template: bool = False
    source_lang: str | None = None
    target_lang: str | None = None
    max_positions: int = 512


class TranslationReranker(Adaptable, RerankerNetwork):
    def __init__(
        self,
        name: str,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        raw_files: dict[str, str],
        settings: TranslatorSettings,
    ) -> None:
        super().__init__()
        self.raw_files = raw_files
        head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
        self.has_own_head = head is not None and head.weight is not embeddings.weight
        self.translator: EncoderDecoder | CausalLM
        if settings.chat_template:  # Filled in once, or today's date in it could change the scores.
            chat = as_chat(name, tokenizer, settings.prompt or "")
            settings = replace(settings, prompt=chat, chat_template=False)
        self.settings = settings
        identity = json.dumps([asdict(settings), raw_files], sort_keys=True)
        fingerprint = hashlib.sha256(identity.encode()).hexdigest()
        prompt = settings.prompt and settings.prompt.replace("{source}", "{text}")
        if model.config.is_encoder_decoder:
            languages = settings.source_lang, settings.target_lang
            reader = TranslationTokenizer(name, model, tokenizer, prompt, languages)
            reader.max_length = min(reader.max_length, settings.max_positions)
            self.translator = EncoderDecoder(model)
            packs = model.config.model_type in PACKED_FAMILIES
            self.layout = EncoderDecoderLayout(fingerprint, reader, packs=packs)
            return
        if "{text}" not in (prompt or "") or settings.source_lang or settings.target_lang:
            raise InputError(
                "a causal LM learns its languages and its source from a prompt that holds {source}",
                "Give one such as 'English: {source}\\nGerman: ', and no language codes",
                path=name,
            )
        start, end = LmTokenizer.start_and_end(tokenizer)
        files = {"tokenizer.json": tokenizer.backend_tokenizer.to_str()}
        self.translator = CausalLM(model, files, start, end, None)
        limit = min(settings.max_positions, self.translator.max_positions or settings.max_positions)
        self.layout = PromptLayout(fingerprint, self.translator.tokenizer, prompt or "", limit)

    @classmethod
    def from_pretrained(
        cls, name: str, settings: TranslatorSettings, dtype: torch.dtype = torch.float32
    ) -> "TranslationReranker":
        if pretrained.load_config(name).is_encoder_decoder:
            model = pretrained.load_model(AutoModelForSeq2SeqLM, name, dtype=dtype)
        else:
            model = load_stock_lm(name, dtype).model
        tokenizer = pretrained.load_tokenizer(name)
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            paths = sorted(filter(Path.is_file, Path(folder).iterdir()))
            raw_files = {path.name: path.read_bytes().decode("latin-1") for path in paths}
        raw_files["config.json"] = model.config.to_json_string()
        raw_files[_GENERATION_FILE] = model.generation_config.to_json_string()
        return cls(name, model, tokenizer, raw_files, settings)

    @classmethod
    def from_description(
        cls,
        name: str,
        description: Description,
        settings: TranslatorSettings,
        dtype: torch.dtype = torch.float32,
        moved_to: str | None = None,
    ) -> "TranslationReranker":
        """Without adapters. Its weights are yet to be loaded, but for those of a base model."""
        raw_files = description["raw_files"]
        with tempfile.TemporaryDirectory() as folder:
            write_raw_files(raw_files, Path(folder))
            config, tokenizer = pretrained.load_config(folder), pretrained.load_tokenizer(folder)
        auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        base = BaseModel(**description["base_model"]) if "base_model" in description else None
        if base:
            place, revision = base.find(moved_to)
            model = pretrained.load_model(auto_class, place, dtype=dtype, revision=revision)
        else:
            model = pretrained.empty_model(auto_class.from_config, raw_files, dtype)
            if description["has_own_head"]:  # The configuration of flan-t5 and mT5 says otherwise.
                head = model.get_output_embeddings()
                head.weight = nn.Parameter(torch.empty_like(head.weight))
        model.generation_config = GenerationConfig.from_dict(
            json.loads(raw_files[_GENERATION_FILE])
        )
        network = cls(name, model, tokenizer, raw_files, settings)
        network.base_model = base
        return network

    def description(self) -> Description:
        settings = {**asdict(self.settings), "lora": self.lora and asdict(self.lora)}
        return self.describe_base() | Description(
            settings=settings, files={}, raw_files=self.raw_files, has_own_head=self.has_own_head
        )

    def add_lora(self, settings: LoraSettings) -> None:
        self.adapt(self.translator.model, settings)

    def use_shortlist(self, ids: Tensor) -> None:
        if isinstance(self.translator, EncoderDecoder) and self.translator.packed is not None:
            self.translator.packed.shortlist = ids
            logger.info("in training, the softmax runs over %d tokens", len(ids))
        else:
            logger.info("this model takes no shortlist, so its softmax runs over every token")

    def forward(self, batch: TreeBatch) -> Tensor:
        model: TreeModel = self.translator
        batch, sizes = batch.to(model.device), [tree.size for tree in batch.trees]
        # Training keeps every pass's activations anyway, and is faster in one.
        max_tokens = None if torch.is_grad_enabled() else 2 * model.batch_tokens
        groups = packed_batches(range(len(sizes)), sizes, max_tokens)
        can_pack = isinstance(model, EncoderDecoder) and model.can_pack(batch.trees)
        if can_pack and len(groups) == 1:
            passes = [batch.packed]
        else:
            passes = [model.lay_out([batch.trees[i] for i in group]) for group in groups]
        sums = torch.cat([model.log_probabilities(each) for each in passes])
        return sums[batch.paths] / batch.lengths


def write_raw_files(raw_files: dict[str, str], folder: Path) -> None:
    for name, content in raw_files.items():
        (folder / Path(name).name).write_bytes(content.encode("latin-1"))
