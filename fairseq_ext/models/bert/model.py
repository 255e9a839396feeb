"""The model `hf_bert`."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import nn

from fairseq_ext.errors import InputError
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.model import NetworkModel, set_dropout


@dataclass
class HfBertConfig(FairseqDataclass):
    hf_model: Optional[str] = flag(
        None, "a BERT, RoBERTa or XLM-R: a hub name, a folder or a checkpoint"
    )
    random_init: bool = flag(False, "take only the configuration and tokenizer of --hf-model")
    mixing_init: bool = flag(False, "random weights from which a small model learns NSP sooner")
    dropout: Optional[float] = flag(None, "replaces the encoder's own dropout rates")
    freeze_embeddings: bool = flag(False, "keep word and position embeddings as they are")
    no_fused_encoder: bool = flag(False, "use the stock, padded layers of transformers")


@register_model("hf_bert", dataclass=HfBertConfig)
class HfBertModel(NetworkModel):
    task_name = "bert_pretraining"

    @classmethod
    def build_network(cls, cfg: HfBertConfig, stored: Description | None) -> nn.Module:
        from fairseq_ext.engine.fusing import fuse_encoder
        from fairseq_ext.models.bert.network import MaskedLM

        if cfg.mixing_init and not cfg.random_init:
            raise InputError("--mixing-init is for random weights", "Add --random-init")
        if stored is not None:
            network = MaskedLM.from_description(stored)
        elif cfg.hf_model:
            with open_model(cfg.hf_model, "encoder", stock=StoredModel).as_pretrained() as name:
                network = MaskedLM.from_pretrained(name, random_weights=cfg.random_init)
            if cfg.mixing_init:
                network.initialize_for_mixing()
        else:
            raise InputError(
                "hf_bert needs a model to start from", "Give --hf-model NAME_OR_FOLDER"
            )

        if cfg.freeze_embeddings:
            embeddings = network.model.base_model.embeddings.requires_grad_(False)
            embeddings.token_type_embeddings.requires_grad_(True)
        set_dropout(network, cfg.dropout)
        return network if cfg.no_fused_encoder else fuse_encoder(network)
