"""fairseq's transformer, and its language model, which is the same decoder without a source."""

from dataclasses import replace

from fairseq_ext.engine.architectures import bart
from fairseq_ext.engine.architectures.table import AttentionTable

_DROPOUT = "dropout_module"


def _attention(name: str) -> AttentionTable:
    table = bart.attention_table(name)
    return replace(table, weight_dropout=f"{name}.{_DROPOUT}", output_dropout=_DROPOUT)


# BART has its names from it. Its flags decide which norms and positions exist.
TRANSFORMER = replace(
    bart.MBART,
    attention=_attention("self_attn"),
    source_attention=_attention("encoder_attn"),
    feed_forward=replace(
        bart.MBART.feed_forward, feature_dropout=f"activation_{_DROPOUT}", output_dropout=_DROPOUT
    ),
    normalizes_first="normalize_before",
    positions=("embed_positions.weight", "embed_positions.weights"),  # Learned, or sinusoids.
    padding_takes_a_position=False,
    embedding_dropout=_DROPOUT,
)
