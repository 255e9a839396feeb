"""A model as its first start left it, so that the next needs neither transformers nor fairseq."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler

from fairseq_ext.engine.encoder_decoder import STORED_KINDS
from fairseq_ext.engine.ensemble import EngineModel, Ensemble
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.engine.prepared import Prepared
from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.identity import identify
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.from_fairseq.reader import FairseqReader
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import PlainReader, TranslationReader


@dataclass(frozen=True)
class LoadedTranslator:
    """A loaded translation model with its reader, its rules for writing and its precision.

    It can be stored only if it is on the kernels and has a `PlainReader` or a `FairseqReader`.
    """

    network: EngineModel | TranslationNetwork
    reader: TranslationReader
    rules: WritingRules
    precision: str
    warnings: list[str]  # They still hold, so each start repeats them.


_KINDS = (
    LoadedTranslator,
    PlainReader,
    FairseqReader,
    Ensemble,
    Prompt,
    WritingRules,
    *STORED_KINDS,
)


def prepared_entry(spec: ModelSpec, scoring: ScoringOptions, use: object) -> Prepared | None:
    """Return the store's entry for a prepared model, or None if it cannot have one.

    The model must be able to run on our kernels, and its files must be told from any others.
    """
    is_lower = scoring.precision not in ("fp32", "fp16")
    if not (is_lower and scoring_device(scoring).type == "cpu" and load_kernels()):
        return None
    try:
        model = identify(spec)
        known_by = (model.digest(), replace(spec, revision=None), scoring.precision, use)
    except InputError:  # Loading reports a file that cannot be read, if it needs that file.
        return None
    return Prepared(known_by, _KINDS) if model.is_pinned else None


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Record the package's warnings in a list, which is filled at the end of the block."""
    logger, handler = logging.getLogger("fairseq_ext"), BufferingHandler(1000)
    messages: list[str] = []
    handler.setLevel(logging.WARNING)
    # Without any other handler, Python prints warnings through this one.
    printing = [] if logger.hasHandlers() or not logging.lastResort else [logging.lastResort]
    for each in (handler, *printing):
        logger.addHandler(each)
    try:
        yield messages
    finally:
        for each in (handler, *printing):
            logger.removeHandler(each)
        messages += [record.getMessage() for record in handler.buffer]
