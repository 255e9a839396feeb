"""The encoder reranker with the parts that only the DrNMT example's model has."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, RobertaConfig

from fairseq_ext.models.drnmt.layout import DrnmtLayout, pair_template
from fairseq_ext.models.drnmt.settings import DrnmtSettings
from fairseq_ext.models.drnmt.vocabulary import PAD, Vocabulary
from fairseq_ext.models.drnmt.weight_names import module_names
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import Description

VOCABULARY_FILE = "vocabulary.json"


def describe_network(settings: DrnmtSettings, vocabulary: Vocabulary) -> Description:
    shape = settings.encoder
    config = RobertaConfig(
        vocab_size=len(vocabulary.symbols),
        hidden_size=shape.width,
        intermediate_size=shape.ffn_width,
        num_hidden_layers=settings.layers,
        num_attention_heads=shape.heads,
        max_position_embeddings=shape.position_rows,
        hidden_act=shape.activation,
        hidden_dropout_prob=shape.dropout,
        attention_probs_dropout_prob=shape.attention_dropout,
        layer_norm_eps=shape.norm_eps,
        type_vocab_size=2,
        pad_token_id=PAD,
    )
    files = {"config.json": config.to_json_string(), VOCABULARY_FILE: vocabulary.to_json()}
    return {"settings": asdict(settings), "files": files}


class DrnmtReranker(EncoderReranker):
    """Its weights are yet to be loaded, or set by `initialize`."""

    layout: DrnmtLayout

    def __init__(self, description: Description) -> None:
        self.drnmt = drnmt = DrnmtSettings.from_description(description)
        files, shape = description["files"], drnmt.encoder
        encoder = pretrained.empty_model(AutoModel.from_config, files, attn_implementation="sdpa")
        settings = EncoderSettings(
            encoding="pair",
            sentence_rep=drnmt.sentence_rep,
            joint_layers=drnmt.joint_layers,
            classifier_dropout=drnmt.classifier_dropout,
        )
        template = pair_template(drnmt.include_src)
        super().__init__(encoder, files, template, settings, head_width=drnmt.head_width)

        encoder.pooler = None
        if not shape.embedding_norm:
            encoder.embeddings.LayerNorm = nn.Identity()
        differs = drnmt.head_width != shape.width
        self.projection = nn.Linear(shape.width, drnmt.head_width) if differs else nn.Identity()
        self.joint_norm = nn.LayerNorm(drnmt.head_width) if drnmt.joint_norm else nn.Identity()
        if shape.activation_dropout:  # BERT's layers have none.
            blocks: list[Any] = [m for m in self.modules() if hasattr(m, "intermediate_act_fn")]
            for block in blocks:
                dropout = nn.Dropout(shape.activation_dropout)
                block.intermediate_act_fn = nn.Sequential(block.intermediate_act_fn, dropout)

    def build_layout(self) -> DrnmtLayout:
        return DrnmtLayout(
            Vocabulary.from_json(self.files[VOCABULARY_FILE]),
            include_src=self.drnmt.include_src,
            max_positions=self.drnmt.max_positions,
            position_rows=self.drnmt.encoder.position_rows,
        )

    def description(self) -> Description:
        return {"settings": asdict(self.drnmt), "files": self.files}

    def adapt(self, vectors: Tensor) -> Tensor:
        return self.joint_norm(self.projection(vectors))

    @torch.no_grad()
    def initialize(self, weights: Mapping[str, Tensor], *, bert_init: bool) -> None:
        """Take what fits of `weights`, by the example's names, and draw the rest as it does."""
        for name, ours in module_names(self.drnmt).items():
            module = self.get_submodule(ours)
            if f"{name}.weight" in weights:
                module.load_state_dict({k: weights[f"{name}.{k}"] for k in module.state_dict()})
            elif not isinstance(module, nn.Identity):
                _draw(module, name, bert_init=bert_init and ours.startswith("encoder."))


def _draw(module: Any, name: str, *, bert_init: bool) -> None:
    module.reset_parameters()
    weight = module.weight
    if bert_init and not isinstance(module, nn.LayerNorm):
        weight.normal_(std=0.02)
        if isinstance(module, nn.Linear):
            module.bias.zero_()
    elif name.endswith("embed_positions"):
        weight.normal_(std=weight.shape[1] ** -0.5)
    elif name.endswith("self_attn.out_proj"):
        nn.init.xavier_uniform_(weight)
        module.bias.zero_()
    elif ".self_attn." in name:
        nn.init.xavier_uniform_(weight, gain=0.5**0.5)
