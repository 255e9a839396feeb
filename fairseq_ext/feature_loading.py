"""From a feature's description to its scorer. Torch is imported only for a model."""

from collections.abc import Callable

from fairseq_ext.errors import InputError
from fairseq_ext.rerank.features.guards import Guards
from fairseq_ext.rerank.features.mbr import Mbr
from fairseq_ext.rerank.features.spec import FeatureSpec
from fairseq_ext.rerank.scorer import Scorer, ScoringOptions


def _reranker(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    from fairseq_ext.loading import load_reranker

    return load_reranker(spec.value, options)


def _mbr(spec: FeatureSpec, options: ScoringOptions) -> Scorer:
    aggregate = spec.options.get("aggregate", "no")
    if aggregate not in ("yes", "no"):
        raise InputError(f"aggregate is {aggregate!r}", "Write aggregate=yes or aggregate=no")
    return Mbr(spec.value, aggregate=aggregate == "yes", tokenize=spec.options.get("tokenize"))


_LOADERS: dict[str, Callable[[FeatureSpec, ScoringOptions], Scorer | None]] = {
    "reranker": _reranker,
    "mbr": _mbr,
    "guards": lambda spec, options: Guards(),
    "column": lambda spec, options: None,  # Its file is read when the lists are known.
}


def load_feature(spec: FeatureSpec, options: ScoringOptions) -> Scorer | None:
    return _LOADERS[spec.kind](spec, options)
