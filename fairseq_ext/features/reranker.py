"""The feature `reranker`."""

from fairseq_ext.features.base import Feature, Options
from fairseq_ext.lists.scorer import Scorer, ScoringOptions


def _load(name: str, options: Options, scoring: ScoringOptions) -> Scorer:
    from fairseq_ext.models.storage.opening import open_model

    return open_model(name, "reranker", options).scorer(scoring)


RERANKER = Feature(
    "MODEL",
    "a trained reranker's checkpoint or export",
    _load,
    {
        "sentencepiece-model": "for DrNMT: the model that split the training data",
        "dictionary": "for DrNMT: the dict.txt of the training data",
        "pretrained-model": "for DrNMT or LoRA: what training started from, if it has moved",
    },
    options_are_files=True,
)
