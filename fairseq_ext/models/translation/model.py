"""The model `translation_reranker`."""

from dataclasses import dataclass
from typing import Optional, cast

from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.lm.model import (
    FineTuningConfig,
    add_new_adapters,
    loading_dtype,
    lora_settings,
    recompute_layers,
)
from fairseq_ext.models.storage.opening import open_model
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.model import NetworkModel, set_dropout


@dataclass
class TranslationRerankerConfig(FineTuningConfig):
    """A prompt or a language that is left out is as in the reranker that training starts from."""

    hf_model: Optional[str] = flag(
        None, "an encoder-decoder or a causal LM: a hub name, a folder or a checkpoint"
    )
    prompt: Optional[str] = flag(None, "goes before the source, or around it at {source}")
    chat_template: bool = flag(False, "make the prompt a user's message in the model's template")
    source_lang: Optional[str] = flag(None, "a language code, for NLLB, mBART and M2M100")
    target_lang: Optional[str] = flag(None, "the same for the hypotheses")
    max_positions: Optional[int] = flag(None, "the most tokens of a text (default: 512)")
    freeze_embeddings: bool = flag(False, "keep the embeddings and the output layer as they are")


@register_model("translation_reranker", dataclass=TranslationRerankerConfig)
class TranslationRerankerModel(NetworkModel):
    @classmethod
    def build_network(cls, cfg: TranslationRerankerConfig, stored: Description | None) -> nn.Module:
        from fairseq_ext.engine.onednn_layers import use_onednn
        from fairseq_ext.models.storage.base_model import BaseModel
        from fairseq_ext.models.translation.huggingface import EncoderDecoder
        from fairseq_ext.models.translation.network import TranslationReranker
        from fairseq_ext.models.translation.stored import StoredTranslator, stored_settings

        lora = lora_settings(cfg)
        names = ("source_lang", "target_lang", "max_positions")
        changes = {name: getattr(cfg, name) for name in names if getattr(cfg, name) is not None}
        check_range("--max-positions", changes.get("max_positions", 4), 4)
        if cfg.prompt is not None:  # A shell makes it hard to type a line break.
            changes |= {
                "prompt": cfg.prompt.replace("\\n", "\n"),
                "chat_template": cfg.chat_template,
            }
        elif cfg.chat_template:
            raise InputError("--chat-template has no message", "Give --prompt too")
        if stored is not None:
            settings = stored_settings(stored, **changes)
            network = TranslationReranker.from_description(
                "the checkpoint", stored, settings, loading_dtype(cfg), cfg.hf_model
            )
        elif cfg.hf_model:
            start = open_model(cfg.hf_model, "translator", stock=StoredTranslator)
            network = cast(StoredTranslator, start).load(loading_dtype(cfg), **changes)
            if lora:
                network.base_model = BaseModel.of(cfg.hf_model)
        else:
            raise InputError("translation_reranker needs a model", "Give --hf-model NAME_OR_FOLDER")

        translator, model = network.translator, network.translator.model
        set_dropout(network, cfg.dropout)
        if cfg.freeze_embeddings:
            embeddings = [module for module in model.modules() if isinstance(module, nn.Embedding)]
            for module in (*embeddings, model.get_output_embeddings()):
                module.requires_grad_(False)
        if lora:
            network.add_lora(lora)
        if cfg.gradient_checkpointing:
            recompute_layers(model)
            if isinstance(translator, EncoderDecoder):
                translator.recomputes = True
        use_onednn(network)
        return network.train()

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        add_new_adapters(state_dict, self)
