"""The scorer of the features `forward` and `channel`."""

from pathlib import Path

from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.huggingface import load_translator
from fairseq_ext.training import import_fairseq


def load_scorer(
    spec: ModelSpec, scoring: ScoringOptions, tokenizer: str | None, *, reverse: bool
) -> TreeScorer:
    """`tokenizer` names the one that a fairseq checkpoint's text went through."""
    first = Path(spec.members[0])
    if first.is_file() or first.suffix == ".pt":
        if spec.prompt is not None:
            raise InputError("a fairseq model takes no prompt=", "Leave it out", path=spec.name)
        import_fairseq()
        from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

        model = FairseqTranslationModel(spec, scoring, tokenizer)
        return TreeScorer(model, model, reverse=reverse)
    if tokenizer is not None:
        raise InputError("a Hugging Face model takes no tokenizer=", "Leave it out", path=spec.name)
    scorer = TreeScorer(*load_translator(spec, *device_and_dtype(scoring)), reverse=reverse)
    lower_precision(str(spec), scorer.network.scoring_slots(), scoring.precision, scorer.score)
    return scorer
