"""Inspect, score, tune, rerank and evaluate from Python. The commands only call these."""

from fairseq_ext.api.judging import evaluate, inspect_lists
from fairseq_ext.api.picking import Reranker, score_lists
from fairseq_ext.api.tuning import tune

__all__ = ["Reranker", "evaluate", "inspect_lists", "score_lists", "tune"]
