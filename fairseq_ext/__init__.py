"""Rerank n-best machine translation hypotheses."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_ext.api import Reranker as Reranker
    from fairseq_ext.api import evaluate as evaluate
    from fairseq_ext.api import tune as tune
    from fairseq_ext.errors import InputError as InputError
    from fairseq_ext.loading import load_causal_lm as load_causal_lm
    from fairseq_ext.nbest import Hypothesis as Hypothesis
    from fairseq_ext.nbest import NBestList as NBestList
    from fairseq_ext.nbest import read_lists as read_lists
    from fairseq_ext.nn.fused_encoder import fuse_encoder as fuse_encoder
    from fairseq_ext.nn.fused_encoder import unfuse_encoder as unfuse_encoder
    from fairseq_ext.rerank.evaluation import Evaluation as Evaluation
    from fairseq_ext.rerank.features.spec import FeatureSpec as FeatureSpec
    from fairseq_ext.rerank.scorer import ScoringOptions as ScoringOptions
    from fairseq_ext.rerank.weights import Weights as Weights

__version__ = "0.1.0"

# Each public name and its module, which is imported on first use.
_PUBLIC = {
    "Evaluation": "rerank.evaluation",
    "FeatureSpec": "rerank.features.spec",
    "Hypothesis": "nbest",
    "InputError": "errors",
    "NBestList": "nbest",
    "Reranker": "api",
    "ScoringOptions": "rerank.scorer",
    "Weights": "rerank.weights",
    "evaluate": "api",
    "fuse_encoder": "nn.fused_encoder",
    "load_causal_lm": "loading",
    "read_lists": "nbest",
    "tune": "api",
    "unfuse_encoder": "nn.fused_encoder",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_PUBLIC])


def register() -> None:
    """Make the tasks, models and criterions known to fairseq. Calling it again does nothing."""
    from fairseq_ext import compat, criterions, models, tasks  # noqa: F401

    compat.repair_fairseq()


# `--user-dir` imports this package after fairseq. Everyone else is spared fairseq's slow import.
if "fairseq" in sys.modules:
    register()
