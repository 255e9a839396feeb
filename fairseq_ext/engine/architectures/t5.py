"""T5 and mT5."""

from dataclasses import replace
from typing import Any

from fairseq_ext.engine.architectures.table import Architecture, AttentionTable, FeedForwardTable


def _attention(sublayer: str, name: str) -> AttentionTable:
    return AttentionTable(
        inputs=(f"{sublayer}.{name}.q", f"{sublayer}.{name}.k", f"{sublayer}.{name}.v"),
        output=f"{sublayer}.{name}.o",
        head_size=f"{sublayer}.{name}.key_value_proj_dim",
        weight_dropout=f"{sublayer}.{name}.dropout",
        output_dropout=f"{sublayer}.dropout",
        norm=f"{sublayer}.layer_norm",
        is_scaled=False,
    )


def _output_scale(config: Any) -> float:
    is_scaled = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
    return config.d_model**-0.5 if is_scaled else 1.0


MT5 = Architecture(
    layers="block",
    attention=_attention("layer.0", "SelfAttention"),
    source_attention=_attention("layer.1", "EncDecAttention"),
    feed_forward=FeedForwardTable(
        expand=tuple(f"layer.-1.DenseReluDense.{name}" for name in ("wi", "wi_0", "wi_1")),
        activation="layer.-1.DenseReluDense.act",
        feature_dropout="layer.-1.DenseReluDense.dropout",
        contract="layer.-1.DenseReluDense.wo",
        output_dropout="layer.-1.dropout",
        norm="layer.-1.layer_norm",
    ),
    normalizes_first=True,
    distance_bias="block.0.layer.0.SelfAttention",
    final_norm="final_layer_norm",
    final_dropout="dropout",
)
T5 = replace(MT5, output_scale=_output_scale)
