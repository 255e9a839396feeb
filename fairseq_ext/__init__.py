"""Rerank n-best machine translation hypotheses."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_ext.api import Reranker as Reranker
    from fairseq_ext.api import evaluate as evaluate
    from fairseq_ext.api import inspect_lists as inspect_lists
    from fairseq_ext.api import score_lists as score_lists
    from fairseq_ext.api import tune as tune
    from fairseq_ext.api.generating import generate_lists as generate_lists
    from fairseq_ext.api.tables.making import make_table as make_table
    from fairseq_ext.api.translating import Translator as Translator
    from fairseq_ext.engine.fusing import fuse_encoder as fuse_encoder
    from fairseq_ext.engine.fusing import unfuse_encoder as unfuse_encoder
    from fairseq_ext.errors import InputError as InputError
    from fairseq_ext.evaluation.result import Evaluation as Evaluation
    from fairseq_ext.evaluation.review import Choice as Choice
    from fairseq_ext.evaluation.tables.saving import save_table as save_table
    from fairseq_ext.features.spec import FeatureSpec as FeatureSpec
    from fairseq_ext.fitting.entry import fit as fit
    from fairseq_ext.lists import Hypothesis as Hypothesis
    from fairseq_ext.lists import NBestList as NBestList
    from fairseq_ext.lists import read_lists as read_lists
    from fairseq_ext.lists.scorer import ScoringOptions as ScoringOptions
    from fairseq_ext.models.lm.stored import load_causal_lm as load_causal_lm
    from fairseq_ext.weights import Weights as Weights

__version__ = "0.1.0"

# The public names of each module, which is imported on first use.
_MODULES = {
    "api": "Reranker evaluate inspect_lists score_lists tune",
    "errors": "InputError",
    "features.spec": "FeatureSpec",
    "models.lm.stored": "load_causal_lm",
    "lists": "Hypothesis NBestList read_lists",
    "engine.fusing": "fuse_encoder unfuse_encoder",
    "fitting.entry": "fit",
    "evaluation.result": "Evaluation",
    "lists.scorer": "ScoringOptions",
    "evaluation.review": "Choice",
    "api.generating": "generate_lists",
    "api.translating": "Translator",
    "api.tables.making": "make_table",
    "evaluation.tables.saving": "save_table",
    "weights": "Weights",
}
_PUBLIC = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_PUBLIC])


def register() -> None:
    """Make the tasks, models and criterions known to fairseq. Calling it again does nothing."""
    from fairseq_ext.models import FAMILIES
    from fairseq_ext.training import register_with_fairseq

    register_with_fairseq(*FAMILIES)


# `--user-dir` imports this package after fairseq. Everyone else is spared fairseq's slow import.
if "fairseq" in sys.modules:
    register()
