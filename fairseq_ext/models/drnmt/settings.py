"""What the DrNMT example's flags say about its network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training.checkpoint import Description

KIND = "discriminative_nmt_reranker"

Flags = Mapping[str, Any]

# fairseq's name, and that of the same function in transformers.
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_fast": "gelu_pytorch_tanh",
    "gelu_accurate": "gelu_pytorch_tanh",
    "tanh": "tanh",
    "linear": "linear",
}


@dataclass(frozen=True)
class EncoderShape:
    """All that a pretrained model decides in place of the flags. The defaults are RoBERTa's."""

    width: int
    ffn_width: int
    heads: int
    position_rows: int
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    activation_dropout: float = 0.0
    embedding_norm: bool = True
    norm_eps: float = 1e-5
    is_pretrained: bool = True

    @classmethod
    def from_flags(cls, model: Flags, task: Flags) -> "EncoderShape":
        return cls(
            model["embed_dim"],
            model["ffn_embed_dim"],
            model["attention_heads"],
            task["max_positions"],
            ACTIVATIONS[str(model["activation_fn"])],
            model["dropout"],
            model["attention_dropout"],
            model["activation_dropout"],
            embedding_norm=model["encoder_normalize_before"],
            is_pretrained=False,
        )

    @property
    def sizes(self) -> tuple[int, int, int, bool]:
        """The part that a checkpoint's weights show."""
        return self.width, self.ffn_width, self.position_rows, self.embedding_norm


@dataclass(frozen=True)
class DrnmtSettings:
    encoder: EncoderShape
    layers: int
    include_src: bool
    max_positions: int
    sentence_rep: str
    head_width: int
    joint_norm: bool
    joint_layers: int
    classifier_dropout: float

    @classmethod
    def from_flags(cls, encoder: EncoderShape, model: Flags, task: Flags) -> "DrnmtSettings":
        for name in ("encoder_layers", "embed_dim", "ffn_embed_dim", "attention_heads"):
            check_range(f"--{name}".replace("_", "-"), model[name], 1)
        for name in ("dropout", "attention_dropout", "activation_dropout", "classifier_dropout"):
            check_range(f"--{name}".replace("_", "-"), model[name], 0, 1)
        check_range("--num-joint-layers", model["num_joint_layers"], 0)
        check_range("--max-positions", task["max_positions"], 5)
        is_joint = str(model["joint_classification"]) == "sent"
        if model["embed_dim"] % encoder.heads and (is_joint or not encoder.is_pretrained):
            raise InputError(
                f"{encoder.heads} attention heads do not divide --embed-dim {model['embed_dim']}",
                f"Give a multiple of {encoder.heads}",
            )
        return cls(
            encoder,
            layers=model["encoder_layers"],
            include_src=task["include_src"],
            max_positions=task["max_positions"],
            sentence_rep=str(model["sentence_rep"]),
            head_width=model["embed_dim"],
            joint_norm=is_joint and model["joint_normalize_before"],
            joint_layers=model["num_joint_layers"] if is_joint else 0,
            classifier_dropout=model["classifier_dropout"],
        )

    @classmethod
    def from_description(cls, description: Description) -> "DrnmtSettings":
        settings = description["settings"]
        return cls(**{**settings, "encoder": EncoderShape(**settings["encoder"])})
