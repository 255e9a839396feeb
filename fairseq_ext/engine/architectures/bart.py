"""BART and the translation models that have its layers. NLLB is an M2M100."""

from dataclasses import replace

from fairseq_ext.engine.architectures.table import Architecture, AttentionTable, FeedForwardTable


def attention_table(name: str) -> AttentionTable:
    return AttentionTable(
        inputs=(f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj"),
        output=f"{name}.out_proj",
        head_size=f"{name}.head_dim",
        weight_dropout=f"{name}.dropout",
        output_dropout="dropout",
        norm=f"{name}_layer_norm",
    )


BART = Architecture(
    layers="layers",
    attention=attention_table("self_attn"),
    source_attention=attention_table("encoder_attn"),
    feed_forward=FeedForwardTable(
        expand=("fc1",),
        activation="activation_fn",
        feature_dropout="activation_dropout",
        contract="fc2",
        output_dropout="dropout",
        norm="final_layer_norm",
    ),
    positions=("embed_positions.weight",),
    first_position=lambda config: 2,
    embedding_norm="layernorm_embedding",
)
MBART = replace(BART, normalizes_first=True, final_norm="layer_norm")
# Marian's positions are fixed sinusoids, though transformers loads them as trainable.
MARIAN = replace(BART, first_position=lambda config: 0, positions_learn=False, embedding_norm=None)
M2M100 = replace(
    MBART,
    positions=("embed_positions.weights",),
    first_position=lambda config: config.pad_token_id + 1,
    padding_takes_a_position=False,
    embedding_norm=None,
)
