"""The architectures that the engine runs, by the `model_type` of their configuration.

A new one is an `Architecture` and a row here. A model without a row runs its stock layers.
"""

from fairseq_ext.engine.architectures import bart, bert, t5

ARCHITECTURES = {
    "bert": bert.BERT,
    "roberta": bert.ROBERTA,
    "xlm-roberta": bert.ROBERTA,
    "t5": t5.T5,
    "mt5": t5.MT5,
    "bart": bart.BART,
    "mbart": bart.MBART,
    "marian": bart.MARIAN,
    "m2m_100": bart.M2M100,
}


def is_encoder(model_type: str) -> bool:
    """Whether the engine runs this type, and as an encoder without a decoder."""
    return model_type in ARCHITECTURES and ARCHITECTURES[model_type].source_attention is None
