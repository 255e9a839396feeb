"""The model `hf_reranker`."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import register_model

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.flags import parse_layers, set_dropout
from fairseq_ext.models.reranker_model import RerankerModel
from fairseq_ext.nn.checkpoint import ENCODER_KIND, stored_kind
from fairseq_ext.nn.network import RerankerNetwork

EncodingChoice: Any = ChoiceEnum(["tree", "pair"])
RepresentationChoice: Any = ChoiceEnum(["sum", "head", "meanpool", "maxpool"])


@dataclass
class HfRerankerConfig(FairseqDataclass):
    hf_model: Optional[str] = field(
        default=None,
        metadata={
            "help": "a BERT, RoBERTa or XLM-R: a hub name, a folder, or a checkpoint of hf_bert "
            "or hf_reranker"
        },
    )
    keep_layers: Optional[str] = field(
        default=None, metadata={"help": "take only these layers of --hf-model, from 0: 0,5,11"}
    )
    encoding: EncodingChoice = field(
        default="tree",
        metadata={"help": "a prefix tree for each list, or a sequence for each hypothesis"},
    )
    sentence_rep: RepresentationChoice = field(
        default="sum", metadata={"help": "how a hypothesis's tokens become one score"}
    )
    joint_layers: int = field(
        default=0, metadata={"help": "layers in which a list's hypotheses attend to each other"}
    )
    max_positions: int = field(
        default=512, metadata={"help": "the most tokens of a source and one hypothesis together"}
    )
    dropout: Optional[float] = field(
        default=None, metadata={"help": "replaces the encoder's own dropout rates"}
    )
    classifier_dropout: float = field(default=0.0, metadata={"help": "dropout in the score head"})
    freeze_embeddings: bool = field(
        default=False, metadata={"help": "keep word and position embeddings as they are"}
    )
    freeze_layers: int = field(
        default=0, metadata={"help": "keep this many of the lowest layers as they are"}
    )
    no_fused_encoder: bool = field(
        default=False, metadata={"help": "use the stock, padded layers of transformers"}
    )


@register_model("hf_reranker", dataclass=HfRerankerConfig)
class HfRerankerModel(RerankerModel):
    @classmethod
    def build_network(cls, cfg: HfRerankerConfig, stored: dict[str, Any] | None) -> RerankerNetwork:
        # Importing transformers takes seconds, which runs of other models are spared.
        from fairseq_ext.nn.encoder_reranker import EncoderReranker, EncoderSettings

        check_range("--joint-layers", cfg.joint_layers, 0)
        check_range("--classifier-dropout", cfg.classifier_dropout, 0, 1)
        settings = EncoderSettings(
            encoding=str(cfg.encoding),
            sentence_rep=str(cfg.sentence_rep),
            joint_layers=cfg.joint_layers,
            classifier_dropout=cfg.classifier_dropout,
            max_positions=cfg.max_positions,
        )
        if stored is not None:
            network = EncoderReranker.from_description(stored, settings)
        else:
            network = _start_network(cfg, settings)

        layers = network.encoder.config.num_hidden_layers
        check_range("--freeze-layers", cfg.freeze_layers, 0, layers)
        network.freeze(cfg.freeze_embeddings, cfg.freeze_layers)
        set_dropout(network, cfg.dropout)
        network.head.dropout.p = cfg.classifier_dropout
        if not cfg.no_fused_encoder:
            network.fuse()
        return network

    def learn_from(self, path: str | None, *, attention: bool) -> Any:
        from fairseq_ext.nn.encoder_reranker import EncoderReranker
        from fairseq_ext.nn.fused_encoder import FusedEncoder
        from fairseq_ext.nn.reranker_transfer import Teacher

        network: Any = self.network
        if not path:
            raise InputError("the student has no teacher", "Give --teacher CHECKPOINT")
        if attention and not isinstance(network.encoder.encoder, FusedEncoder):
            raise InputError("attention is read from fused layers", "Leave out --no-fused-encoder")
        return Teacher(EncoderReranker.load(path), network)


def _start_network(cfg: HfRerankerConfig, settings: Any) -> Any:
    from fairseq_ext.nn.encoder_reranker import EncoderReranker
    from fairseq_ext.nn.masked_lm import pretrained_name

    if not cfg.hf_model:
        raise InputError("hf_reranker needs an encoder", "Give --hf-model NAME_OR_FOLDER")
    if stored_kind(cfg.hf_model) == ENCODER_KIND:
        network = EncoderReranker.load(cfg.hf_model, settings)
    else:
        with pretrained_name(cfg.hf_model) as name:
            network = EncoderReranker.from_pretrained(name, settings)
    if numbers := parse_layers("--keep-layers", cfg.keep_layers):
        for number in numbers:
            check_range(
                "a layer in --keep-layers", number, 0, len(network.encoder.encoder.layer) - 1
            )
        network.keep_layers(numbers)
    return network
