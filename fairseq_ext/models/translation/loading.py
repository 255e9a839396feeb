"""Loading a translation model in its precision, for the search and for `forward` and `channel`."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.identity import TRANSLATION, fairseq_task
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.models.storage.sharing import share
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.prepared import (
    LoadedTranslator,
    prepared_entry,
    recording_warnings,
)
from fairseq_ext.models.translation.tokenizer import TranslationReader
from fairseq_ext.training import import_fairseq
from fairseq_ext.training.checkpoint import DESCRIPTION_KEY, read_checkpoint

logger = logging.getLogger(__name__)


def load_scorer(
    spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool = False, task: str = TRANSLATION
) -> TreeScorer:
    """Load a model as a scorer of lists.

    `task` is the one that a checkpoint of stock fairseq must have.
    """
    loaded = load_for_scoring(spec, scoring, reverse=reverse, task=task)
    return TreeScorer(loaded.network, loaded.reader, reverse=reverse, cuts=scoring.cut_long_texts)


def load_for_scoring(
    spec: ModelSpec, scoring: ScoringOptions, *, reverse: bool = False, task: str = TRANSLATION
) -> LoadedTranslator:
    """Load a model for scoring, from the store if an earlier start has prepared it."""
    entry = prepared_entry(spec, scoring, (reverse, task))
    if not (loaded := entry and entry.load()):
        loaded, storable = _load_from_files(spec, scoring, task, reverse=reverse)
        # A start with warnings turned off would hide them from all later ones.
        if entry and storable and logger.isEnabledFor(logging.WARNING):
            entry.save(storable)
        return loaded
    for warning in loaded.warnings:
        logger.warning("%s", warning)
    logger.info("%s: running in %s on cpu", spec, loaded.precision)
    return loaded


def _load_from_files(
    spec: ModelSpec, scoring: ScoringOptions, task: str, *, reverse: bool
) -> tuple[LoadedTranslator, LoadedTranslator | None]:
    """Load a model from its files, and return it with its storable form, or with None."""
    with recording_warnings() as warnings:
        network, reader = _open(spec, scoring, task)
        score = TreeScorer(network, reader, reverse=reverse).score
        slots, choose_backend = network.scoring_slots(), network.choose_backend
        precision = lower_precision(
            str(spec), slots, scoring.precision, score, choose_backend=choose_backend
        )
    loaded = LoadedTranslator(network, reader, network.rules(reader), precision, warnings)
    engine = network.engine
    if engine and engine.is_on_kernels and network.packs_any_text and (plain := reader.storable()):
        return loaded, replace(loaded, network=engine, reader=plain)
    return loaded, None


def _open(
    spec: ModelSpec, scoring: ScoringOptions, task: str
) -> tuple[TranslationNetwork, TranslationReader]:
    """Open a translation model of transformers, of fairseq or of our own, with its reader.

    Each branch imports only what it needs, since fairseq and transformers take seconds.
    """
    first, is_stock = Path(spec.members[0]), fairseq_task(spec) is not None
    if not (is_stock or first.is_file() or first.suffix == ".pt"):
        from fairseq_ext.models.storage.pretrained import stored_dtype
        from fairseq_ext.models.translation.huggingface import load_translator

        return load_translator(spec, *device_and_dtype(scoring, partial(stored_dtype, str(spec))))
    device, dtype = device_and_dtype(scoring)
    if first.is_dir():
        spec = open_model(spec, stock=StoredModel).spec
    elif not is_stock and DESCRIPTION_KEY in (read_checkpoint(first).get("task_state") or {}):
        stored: Any = open_model(spec, "translator")
        return stored.as_translation_model(device, dtype)
    import_fairseq()
    from fairseq_ext.models.translation.from_fairseq.network import FairseqNetwork

    network = FairseqNetwork.read(spec, task).to(dtype).eval()
    share(network.model, spec, device, borrowed={})
    return network, network.reader
