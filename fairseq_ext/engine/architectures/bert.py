"""BERT, RoBERTa and XLM-R. COMET's encoders are among them."""

from dataclasses import replace

from fairseq_ext.engine.architectures.table import Architecture, AttentionTable, FeedForwardTable

BERT = Architecture(
    layers="layer",
    attention=AttentionTable(
        inputs=("attention.self.query", "attention.self.key", "attention.self.value"),
        output="attention.output.dense",
        head_size="attention.self.attention_head_size",
        weight_dropout="attention.self.dropout",
        output_dropout="attention.output.dropout",
        norm="attention.output.LayerNorm",
    ),
    feed_forward=FeedForwardTable(
        expand=("intermediate.dense",),
        activation="intermediate.intermediate_act_fn",
        contract="output.dense",
        output_dropout="output.dropout",
        norm="output.LayerNorm",
    ),
)
ROBERTA = replace(BERT, first_position=lambda config: config.pad_token_id + 1)
