"""The model `hf_bert`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.models.flags import set_dropout
from fairseq_ext.nn.encoder_layout import EncoderInput

if TYPE_CHECKING:
    from fairseq_ext.nn.masked_lm import MaskedLM


@dataclass
class HfBertConfig(FairseqDataclass):
    hf_model: Optional[str] = field(
        default=None,
        metadata={"help": "a BERT, RoBERTa or XLM-R: a hub name, a folder or a checkpoint"},
    )
    random_init: bool = field(
        default=False, metadata={"help": "take only the configuration and tokenizer of --hf-model"}
    )
    mixing_init: bool = field(
        default=False,
        metadata={"help": "random weights from which a small model learns NSP sooner"},
    )
    dropout: Optional[float] = field(
        default=None, metadata={"help": "replaces the encoder's own dropout rates"}
    )
    freeze_embeddings: bool = field(
        default=False, metadata={"help": "keep word and position embeddings as they are"}
    )
    no_fused_encoder: bool = field(
        default=False, metadata={"help": "use the stock, padded layers of transformers"}
    )


@register_model("hf_bert", dataclass=HfBertConfig)
class HfBertModel(BaseFairseqModel):
    def __init__(self, network: "MaskedLM") -> None:
        super().__init__()
        self.network = network

    @classmethod
    def build_model(cls, cfg: HfBertConfig, task: Any) -> "HfBertModel":
        if not hasattr(task, "nsp_weight"):
            raise InputError("--arch hf_bert is a masked LM", "Use --task bert_pretraining")
        if cfg.mixing_init and not cfg.random_init:
            raise InputError("--mixing-init is for random weights", "Add --random-init")
        return task.build_described_model(
            "hf_bert", lambda stored: cls(_build_network(cfg, stored, task.nsp_weight > 0))
        )

    def description(self) -> dict[str, Any]:
        return self.network.description()

    def forward(self, inputs: EncoderInput, masked: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(inputs, masked)


def _build_network(cfg: HfBertConfig, stored: dict[str, Any] | None, pairs: bool) -> "MaskedLM":
    # Importing transformers takes seconds, which runs of other models are spared.
    from fairseq_ext.nn.fused_encoder import fuse_encoder
    from fairseq_ext.nn.masked_lm import MaskedLM, pretrained_name

    if stored is not None:
        network = MaskedLM.from_description(stored)
    elif cfg.hf_model:
        with pretrained_name(cfg.hf_model) as name:
            network = MaskedLM.from_pretrained(name, random_weights=cfg.random_init)
        if cfg.mixing_init:
            network.initialize_for_mixing()
    else:
        raise InputError("hf_bert needs a model to start from", "Give --hf-model NAME_OR_FOLDER")

    if not pairs:
        network.freeze_next_sentence_head()
    if cfg.freeze_embeddings:
        embeddings = network.model.base_model.embeddings.requires_grad_(False)
        embeddings.token_type_embeddings.requires_grad_(True)
    set_dropout(network, cfg.dropout)
    return network if cfg.no_fused_encoder else fuse_encoder(network)
