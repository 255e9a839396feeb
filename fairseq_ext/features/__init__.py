"""The features by name: lists in, named columns out. A new one is a `Feature` and a row here."""

from fairseq_ext.features import (
    column,
    guards,
    learned,
    mbr,
    memory,
    model_scores,
    normalized,
    similarity,
)
from fairseq_ext.features.base import Feature

FEATURES: dict[str, type[Feature]] = {
    "reranker": model_scores.TrainedReranker,
    "mbr": mbr.Mbr,
    "qe": learned.QualityEstimate,
    "forward": model_scores.Forward,
    "channel": model_scores.Channel,
    "lm": model_scores.LanguageModel,
    "similarity": similarity.Similarity,
    "normalized": normalized.Normalized,
    "column": column.Column,
    "guards": guards.Guards,
    "memory": memory.MemoryAgreement,
}
