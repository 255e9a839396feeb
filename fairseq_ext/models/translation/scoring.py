"""The scorer of the features `forward` and `channel`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import stored_dtype
from fairseq_ext.models.translation.huggingface import load_translator
from fairseq_ext.training import import_fairseq

if TYPE_CHECKING:
    from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel


def load_scorer(spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool) -> TreeScorer:
    if is_fairseq_checkpoint(spec):
        model = load_fairseq_model(spec, scoring)
        return TreeScorer(model, model, reverse=reverse, cuts=scoring.cut_long_texts)
    if spec.tokenizer is not None:
        raise InputError("a Hugging Face model takes no tokenizer=", "Leave it out", path=spec.name)
    network, reader = load_translator(
        spec, *device_and_dtype(scoring, partial(stored_dtype, str(spec)))
    )
    scorer = TreeScorer(network, reader, reverse=reverse, cuts=scoring.cut_long_texts)
    lower_precision(str(spec), scorer.network.scoring_slots(), scoring.precision, scorer.score)
    return scorer


def is_fairseq_checkpoint(spec: ModelSpec) -> bool:
    first = Path(spec.members[0])
    return first.is_file() or first.suffix == ".pt"


def load_fairseq_model(spec: ModelSpec, scoring: ScoringOptions) -> "FairseqTranslationModel":
    if spec.prompt and str(spec.prompt):
        raise InputError("a fairseq model takes no prompt=", "Leave it out", path=spec.name)
    import_fairseq()
    from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

    return FairseqTranslationModel(spec, scoring)
