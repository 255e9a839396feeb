"""From a feature's description to its scorer. Torch is imported only for a model."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.errors import InputError
from fairseq_ext.rerank.features.guards import Guards
from fairseq_ext.rerank.features.mbr import Mbr
from fairseq_ext.rerank.features.normalized import NormalizedScore
from fairseq_ext.rerank.features.similarity import Similarity
from fairseq_ext.rerank.features.spec import FeatureSpec
from fairseq_ext.rerank.scorer import Scorer, ScoringOptions

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


def device_and_dtype(options: ScoringOptions) -> tuple["torch.device", "torch.dtype"]:
    """For a pretrained model. `auto` is fp32: nothing here can tell what less would cost it."""
    from fairseq_ext.nn.precision import DTYPES, scoring_device

    if options.precision == "int8":
        logger.warning("int8 is for rerankers; other models run in fp32.")
    return scoring_device(options), DTYPES.get(options.precision, DTYPES["fp32"])


def _reranker(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    from fairseq_ext.loading import load_reranker

    return load_reranker(spec.value, options, spec.files)


def _mbr(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    aggregate = spec.options.get("aggregate", "no")
    if aggregate not in ("yes", "no"):
        raise InputError(f"aggregate is {aggregate!r}", "Write aggregate=yes or aggregate=no")
    return Mbr(spec.value, aggregate=aggregate == "yes", tokenize=spec.options.get("tokenize"))


def _translation(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    from fairseq_ext.nn.translation_scorer import TranslationScorer

    reverse, get = spec.kind == "channel", spec.options.get
    is_checkpoint = Path(spec.value).is_file() or spec.value.endswith(".pt")
    for option in spec.options:
        if (option == "tokenizer") != is_checkpoint:
            family = "fairseq" if is_checkpoint else "Hugging Face"
            raise InputError(
                f"a {family} model takes no {option}=", "Leave it out", path=spec.value
            )
    if is_checkpoint:
        with _logging_left_alone():
            from fairseq_ext.fairseq_translation import FairseqTranslationModel

        checkpoint = FairseqTranslationModel(
            spec.value, *device_and_dtype(options), tokenizer=get("tokenizer")
        )
        return TranslationScorer(checkpoint, reverse=reverse)

    from fairseq_ext.nn.hf_translation import HfTranslationModel

    source, target = get("source-lang"), get("target-lang")
    model = HfTranslationModel(
        spec.value,
        *device_and_dtype(options),
        prompt=get("prompt"),
        languages=(target, source) if reverse else (source, target),
    )
    return TranslationScorer(model, reverse=reverse)


def _lm(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    from fairseq_ext.nn.fast_linear import use_fast_linear
    from fairseq_ext.nn.lm import storage
    from fairseq_ext.nn.lm.scorer import LmScorer

    device, dtype = device_and_dtype(options)
    network = storage.load(spec.value, dtype).to(device)
    use_fast_linear(network)
    # A shell makes it hard to type a line break.
    return LmScorer(network, spec.options.get("prompt", "").replace("\\n", "\n"))


def _similarity(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    from fairseq_ext.nn.embedding_scorer import EmbeddingScorer

    prompt = spec.options.get("prompt", "")
    return Similarity(
        EmbeddingScorer(spec.value, *device_and_dtype(options), fused=options.fused, prompt=prompt)
    )


_LOADERS: dict[str, Callable[[FeatureSpec, ScoringOptions], Scorer | None]] = {
    "reranker": _reranker,
    "mbr": _mbr,
    "forward": _translation,
    "channel": _translation,
    "lm": _lm,
    "similarity": _similarity,
    "normalized": lambda spec, options: NormalizedScore(spec.value),
    "guards": lambda spec, options: Guards(),
    "column": lambda spec, options: None,  # Its file is read when the lists are known.
}


def load_feature(spec: FeatureSpec, options: ScoringOptions) -> Scorer | None:
    return _LOADERS[spec.kind](spec, options)


@contextmanager
def _logging_left_alone() -> Iterator[None]:
    """Importing fairseq turns on every library's debug messages, if the root has no handler."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
