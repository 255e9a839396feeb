"""fairseq's transformer, and its language model, which is the same decoder without a source."""

from fairseq_ext.engine.architectures.table import Architecture, AttentionTable, FeedForwardTable


def _attention(name: str) -> AttentionTable:
    return AttentionTable(
        inputs=(f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj"),
        output=f"{name}.out_proj",
        head_size=f"{name}.head_dim",
        weight_dropout=f"{name}.dropout_module",
        output_dropout="dropout_module",
        norm=f"{name}_layer_norm",
    )


# Its flags decide which of the norms and positions exist. A part that is absent is left out.
TRANSFORMER = Architecture(
    layers="layers",
    attention=_attention("self_attn"),
    source_attention=_attention("encoder_attn"),
    feed_forward=FeedForwardTable(
        expand=("fc1",),
        activation="activation_fn",
        feature_dropout="activation_dropout_module",
        contract="fc2",
        output_dropout="dropout_module",
        norm="final_layer_norm",
    ),
    normalizes_first="normalize_before",
    positions=("embed_positions.weight", "embed_positions.weights"),  # Learned, or sinusoids.
    first_position=lambda config: 2,  # They are counted from after the padding token's id.
    padding_takes_a_position=False,
    embedding_norm="layernorm_embedding",
    embedding_dropout="dropout_module",
    final_norm="layer_norm",
)
