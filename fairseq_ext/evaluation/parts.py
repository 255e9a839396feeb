"""What each proposer, feature and column is, in words for someone who has not read the manual."""

from collections.abc import Sequence
from pathlib import PurePath

from fairseq_ext.evaluation.protocols import FeatureSpec, Proposer
from fairseq_ext.evaluation.reasons import MEANINGS
from fairseq_ext.lists.merging import BY, MARGIN, RANK, WRITER
from fairseq_ext.lists.nbest import LOG_PROBABILITY
from fairseq_ext.tuning.columns import DECODER_RANK, DECODER_SCORE, LENGTH, POSITION, SYSTEM

UNTRAINED = "untrained"
# The models that `fit` makes, by their names. One that is missing here is shown by its path.
_OWN_MODELS = {
    WRITER: "your --model, trained on your pairs",
    UNTRAINED: "your --model, before any training on your pairs",
    "student": "your --model, trained further on reranked picks",
    "neural": "your --model, trained to rank lists",
    "translator": "a small model, trained from scratch on your pairs",
    "reverse": "a small model for the other direction, trained from scratch on your pairs",
    "ngram": "an n-gram reranker, trained on your lists",
    "own_ngram": "an n-gram reranker, trained on the model's own lists",
    "by_memory": "a reranker that has learned when to follow the memory's matches",
}
_KNOWN_COLUMNS = {
    DECODER_SCORE: "the decoder's score",
    DECODER_RANK: "the place in the list",
    LENGTH: "the number of words",
    "tokens": "the number of the decoder's tokens, from your lists",
    LOG_PROBABILITY: "the sum of the tokens' log-probabilities",
}
_BY_PREFIX = {
    BY: "whether {} proposed it",
    RANK: "its rank by {}",
    MARGIN: "its score by {}",
    SYSTEM: "whether {} wrote it",
    POSITION: "whether it has place {} in the list",
}


def describe_proposer(proposer: Proposer) -> str:
    if proposer.is_given:
        return "the hypotheses in your lists"
    if not (spec := proposer.feature):
        return "the translation memory" if proposer.reads_memory else "a proposer without a model"
    model = _own_model(spec) or f"the model {spec.value}"
    if not proposer.reads_memory:
        return model
    where = " where that has a close match" if proposer.is_selective else ""
    return f"{model}, led by the translation memory{where}"


def describe_feature(spec: FeatureSpec) -> str:
    if model := _own_model(spec):
        return f"the score by {model}"
    return f"{spec.feature.help} ({spec})" if spec.value else spec.feature.help


def describe_column(name: str, features: Sequence[FeatureSpec]) -> str:
    """Say what a column holds."""
    if spec := next((each for each in features if name in each.columns), None):
        fault = MEANINGS.get(name.removeprefix(f"{spec.name}_")) if name != spec.name else None
        return f"a penalty for {fault}" if fault else describe_feature(spec)
    prefix, colon, who = name.partition(":")
    if pattern := _BY_PREFIX.get(prefix + colon):
        return pattern.format(who)
    return _KNOWN_COLUMNS.get(name, "a column that came with your lists")


def _own_model(spec: FeatureSpec) -> str | None:
    """Describe a model that `fit` made. A user's model may share its name, but not its place."""
    return _OWN_MODELS.get(spec.name) if "models" in PurePath(spec.value).parts[-3:-1] else None
