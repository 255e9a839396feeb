"""Loading a translation model in its precision, for the search and for `forward` and `channel`."""

import logging
from dataclasses import replace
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
    LoadedTranslator,
    prepared_entry,
    recording_warnings,
)
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import PlainReader
from fairseq_ext.training import import_fairseq

if TYPE_CHECKING:
    from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

logger = logging.getLogger(__name__)


def load_scorer(spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool) -> TreeScorer:
    if is_fairseq_checkpoint(spec):
        model = load_fairseq_model(spec, scoring)
        return TreeScorer(model, model, reverse=reverse, cuts=scoring.cut_long_texts)
    loaded = load_for_scoring(spec, scoring, reverse=reverse)
    return TreeScorer(loaded.network, loaded.reader, reverse=reverse, cuts=scoring.cut_long_texts)


def load_for_scoring(
    spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool = False
) -> LoadedTranslator:
    """A Hugging Face model, as an earlier start prepared it if one has."""
    if spec.tokenizer is not None:
        raise InputError("a Hugging Face model takes no tokenizer=", "Leave it out", path=spec.name)
    entry = prepared_entry(spec, scoring, reverse=reverse)
    if not (loaded := entry and entry.load()):
        loaded, storable = _load_from_files(spec, scoring, reverse=reverse)
        # A start with warnings turned off would hide them from all later ones.
        if entry and storable and logger.isEnabledFor(logging.WARNING):
            entry.save(storable)
        return loaded
    for warning in loaded.warnings:
        logger.warning("%s", warning)
    logger.info("%s: running in %s on cpu", spec, loaded.precision)
    return loaded


def _load_from_files(
    spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool
) -> tuple[LoadedTranslator, LoadedTranslator | None]:
    """The model, and the same in a form for the store if it has one."""
    # These import transformers, which takes seconds.
    from fairseq_ext.models.storage.pretrained import stored_dtype
    from fairseq_ext.models.translation.huggingface import load_translator

    with recording_warnings() as warnings:
        device, dtype = device_and_dtype(scoring, partial(stored_dtype, str(spec)))
        network, reader = load_translator(spec, device, dtype)
        score = TreeScorer(network, reader, reverse=reverse).score
        slots, choose_backend = network.scoring_slots(), network.choose_backend
        precision = lower_precision(
            str(spec), slots, scoring.precision, score, choose_backend=choose_backend
        )
    # The engine would give a padding token a position, which such a model does not.
    banned = [] if network.packs_any_text else [network.config.pad_token_id]
    rules = WritingRules.of(network.model.generation_config, reader.end_id, banned)
    loaded, engine = LoadedTranslator(network, reader, rules, precision, warnings), network.engine
    is_storable = engine and engine.is_on_kernels and network.packs_any_text
    if engine and is_storable and (plain := PlainReader.of(reader)):
        return loaded, replace(loaded, network=engine, reader=plain)
    return loaded, None


def is_fairseq_checkpoint(spec: ModelSpec) -> bool:
    first = Path(spec.members[0])
    return first.is_file() or first.suffix == ".pt"


def load_fairseq_model(spec: ModelSpec, scoring: ScoringOptions) -> "FairseqTranslationModel":
    if spec.prompt and str(spec.prompt):
        raise InputError("a fairseq model takes no prompt=", "Leave it out", path=spec.name)
    import_fairseq()
    from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

    return FairseqTranslationModel(spec, scoring)
