"""The feature `lm`."""

from fairseq_ext.features.base import Feature, Options
from fairseq_ext.lists.scorer import Scorer, ScoringOptions


def _load(name: str, options: Options, scoring: ScoringOptions) -> Scorer:
    from fairseq_ext.models.lm.stored import open_lm

    return open_lm(name, options).scorer(scoring)


LM = Feature(
    "MODEL",
    "the log-probability under a causal language model",
    _load,
    {
        "prompt": "goes before each hypothesis, and may hold {source}",
        "chat-template": "yes makes the prompt a user's message in the model's template",
    },
    chunk=1024,
)
