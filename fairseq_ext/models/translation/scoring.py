"""The scorer of the features `forward` and `channel`."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.prepared import (
    PreparedTranslator,
    prepared_entry,
    recording_warnings,
)
from fairseq_ext.models.translation.tokenizer import PlainReader
from fairseq_ext.training import import_fairseq

if TYPE_CHECKING:
    from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

logger = logging.getLogger(__name__)


def load_scorer(spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool) -> TreeScorer:
    if is_fairseq_checkpoint(spec):
        model = load_fairseq_model(spec, scoring)
        return TreeScorer(model, model, reverse=reverse, cuts=scoring.cut_long_texts)
    if spec.tokenizer is not None:
        raise InputError("a Hugging Face model takes no tokenizer=", "Leave it out", path=spec.name)
    entry = prepared_entry(spec, scoring, reverse=reverse)
    if not (ready := entry and entry.load()):
        scorer, ready = _load_from_files(spec, scoring, reverse=reverse)
        # A start with warnings turned off would hide them from all later ones.
        if entry and ready and logger.isEnabledFor(logging.WARNING):
            entry.save(ready)
        return scorer
    for warning in ready.warnings:
        logger.warning("%s", warning)
    logger.info("%s: scoring in %s on cpu", spec, ready.precision)
    return TreeScorer(ready.network, ready.reader, reverse=reverse, cuts=scoring.cut_long_texts)


def _load_from_files(
    spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool
) -> tuple[TreeScorer, PreparedTranslator | None]:
    """The scorer, and the same in a form for the cache if it has one."""
    # These import transformers, which takes seconds.
    from fairseq_ext.models.storage.pretrained import stored_dtype
    from fairseq_ext.models.translation.huggingface import load_translator

    with recording_warnings() as warnings:
        device, dtype = device_and_dtype(scoring, partial(stored_dtype, str(spec)))
        network, reader = load_translator(spec, device, dtype)
        scorer = TreeScorer(network, reader, reverse=reverse, cuts=scoring.cut_long_texts)
        precision = lower_precision(
            str(spec), network.scoring_slots(), scoring.precision, scorer.score
        )
        network.use_kernels()
    if network.compiled and network.packs_any_text and (plain := PlainReader.of(reader)):
        return scorer, PreparedTranslator(network.compiled, plain, precision, warnings)
    return scorer, None


def is_fairseq_checkpoint(spec: ModelSpec) -> bool:
    first = Path(spec.members[0])
    return first.is_file() or first.suffix == ".pt"


def load_fairseq_model(spec: ModelSpec, scoring: ScoringOptions) -> "FairseqTranslationModel":
    if spec.prompt and str(spec.prompt):
        raise InputError("a fairseq model takes no prompt=", "Leave it out", path=spec.name)
    import_fairseq()
    from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

    return FairseqTranslationModel(spec, scoring)
