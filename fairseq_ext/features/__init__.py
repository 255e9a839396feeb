"""The features by name: lists in, named columns out. A new one is a `Feature` and a row here."""

from fairseq_ext.features import (
    column,
    guards,
    learned,
    lm,
    mbr,
    normalized,
    reranker,
    similarity,
    translation,
)

FEATURES = {
    "reranker": reranker.RERANKER,
    "mbr": mbr.MBR,
    "qe": learned.QE,
    "forward": translation.FORWARD,
    "channel": translation.CHANNEL,
    "lm": lm.LM,
    "similarity": similarity.SIMILARITY,
    "normalized": normalized.NORMALIZED,
    "column": column.COLUMN,
    "guards": guards.GUARD_COLUMNS,
}
