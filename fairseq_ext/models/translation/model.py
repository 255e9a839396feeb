"""The model `translation_reranker`."""

from dataclasses import dataclass, replace
from typing import Optional

from fairseq.models import register_model
from torch import nn

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.adapters.model import (
    FineTunedModel,
    FineTuningConfig,
    loading_dtype,
    lora_settings,
    prepare_for_tuning,
)
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description


@dataclass
class TranslationRerankerConfig(FineTuningConfig):
    """The flags of `translation_reranker`. A prompt or language is by default the model's own."""

    hf_model: Optional[str] = flag(
        None, "a translation model or a causal LM: a hub name, a folder, or a checkpoint of fairseq"
    )
    prompt: Optional[str] = flag(None, "goes before the source, or around it at {source}")
    chat_template: bool = flag(False, "make the prompt a user's message in the model's template")
    source_lang: Optional[str] = flag(None, "a language code, for NLLB, mBART and M2M100")
    target_lang: Optional[str] = flag(None, "the same for the hypotheses")
    text_tokenizer: Optional[str] = flag(None, "moses, for a fairseq model that reads its tokens")
    max_positions: Optional[int] = flag(None, "the most tokens of a text (default: 512)")
    freeze_embeddings: bool = flag(
        False, "keep the embeddings and the output layer as they are, but for added characters"
    )


@register_model("translation_reranker", dataclass=TranslationRerankerConfig)
class TranslationRerankerModel(FineTunedModel):
    @classmethod
    def build_network(cls, cfg: TranslationRerankerConfig, stored: Description | None) -> nn.Module:
        from fairseq_ext.models.adapters.base_model import BaseModel
        from fairseq_ext.models.adapters.folder import Adapters
        from fairseq_ext.models.translation.stored import network_class, open_translator

        limit, dtype = cfg.max_positions, loading_dtype(cfg)
        check_range("--max-positions", 4 if limit is None else limit, 4)
        if cfg.chat_template and cfg.prompt is None:
            raise InputError("--chat-template has no message", "Give --prompt too")
        words = (cfg.prompt, cfg.chat_template, cfg.source_lang, cfg.target_lang)
        # Adapters of the same shape go on learning over their base. Any others are merged into it.
        adapters = Adapters.read(cfg.hf_model) if cfg.hf_model else None
        if adapters and adapters.lora != lora_settings(cfg):
            adapters = None
        base = str(adapters.base) if adapters else cfg.hf_model
        if stored is not None:
            spec = ModelSpec.parse("the checkpoint", *words, {"pretrained-model": base})
            spec = spec.completed(stored["settings"])
            limit = limit or stored["settings"]["max_positions"]
            network = network_class(spec, stored).from_description(spec, stored, limit, dtype)
        elif cfg.hf_model and base:
            spec = ModelSpec.parse(cfg.hf_model, *words, tokenizer=cfg.text_tokenizer)
            start = open_translator(spec)
            if adapters:
                start = replace(start, spec=replace(start.spec, name=base))
            network = start.load(dtype, limit)
            network.files_dtype = start.stored_dtype()
            network.base_model = BaseModel.of(base) if cfg.lora_rank else None
            if adapters:
                adapters.write_rows(network.stock_model)
            if cfg.freeze_embeddings or cfg.lora_rank:
                network.let_new_rows_learn()
        else:
            raise InputError("translation_reranker needs a model", "Give --hf-model NAME_OR_FOLDER")

        if cfg.freeze_embeddings:
            embeddings = [each for each in network.modules() if isinstance(each, nn.Embedding)]
            for module in (*embeddings, *network.heads):
                module.requires_grad_(False)
        prepare_for_tuning(network, cfg)
        if adapters and stored is None:
            adapters.fill(network.stock_model)
        return network.train()
