"""The model `hf_reranker`."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import register_model

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.encoder.criterion import StudentRerankerCriterion
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.model import NetworkModel, parse_layers, set_dropout
from fairseq_ext.training.reranking.network import RerankerNetwork

EncodingChoice: Any = ChoiceEnum(["tree", "pair"])
RepresentationChoice: Any = ChoiceEnum(["sum", "head", "meanpool", "maxpool"])


@dataclass
class HfRerankerConfig(FairseqDataclass):
    hf_model: Optional[str] = flag(
        None,
        "a BERT, RoBERTa or XLM-R: a hub name, a folder, or a checkpoint of hf_bert or hf_reranker",
    )
    keep_layers: Optional[str] = flag(None, "take only these layers of --hf-model, from 0: 0,5,11")
    encoding: EncodingChoice = flag(
        "tree", "a prefix tree for each list, or a sequence for each hypothesis"
    )
    sentence_rep: RepresentationChoice = flag("sum", "how a hypothesis's tokens become one score")
    joint_layers: int = flag(0, "layers in which a list's hypotheses attend to each other")
    max_positions: int = flag(512, "the most tokens of a source and one hypothesis together")
    dropout: Optional[float] = flag(None, "replaces the encoder's own dropout rates")
    classifier_dropout: float = flag(0.0, "dropout in the score head")
    freeze_embeddings: bool = flag(False, "keep word and position embeddings as they are")
    freeze_layers: int = flag(0, "keep this many of the lowest layers as they are")
    no_fused_encoder: bool = flag(False, "use the stock, padded layers of transformers")


@register_model("hf_reranker", dataclass=HfRerankerConfig)
class HfRerankerModel(NetworkModel):
    distillation_criterion = StudentRerankerCriterion

    @classmethod
    def build_network(cls, cfg: HfRerankerConfig, stored: Description | None) -> RerankerNetwork:
        from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
        from fairseq_ext.models.encoder.stored import starting_network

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
        elif cfg.hf_model:
            network = starting_network(cfg.hf_model, settings)
            if numbers := parse_layers("--keep-layers", cfg.keep_layers):
                network.keep_layers(numbers)
        else:
            raise InputError("hf_reranker needs an encoder", "Give --hf-model NAME_OR_FOLDER")

        layers = network.encoder.config.num_hidden_layers
        check_range("--freeze-layers", cfg.freeze_layers, 0, layers)
        network.freeze(cfg.freeze_embeddings, cfg.freeze_layers)
        set_dropout(network, cfg.dropout)
        network.head.dropout.p = cfg.classifier_dropout
        if not cfg.no_fused_encoder:
            network.fuse()
        return network
