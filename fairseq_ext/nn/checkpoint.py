"""Reading fairseq checkpoints without running their code, and without fairseq."""

import argparse
import collections
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig, ListConfig, base, nodes

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath

# The key in a checkpoint's task state under which a model describes itself.
DESCRIPTION_KEY = "fairseq_ext"
FORMAT_VERSION = 1
# The kinds of model, named as their --arch. They stand here because their modules import slowly.
ENCODER_KIND, NGRAM_KIND, BERT_KIND = "hf_reranker", "ngram_reranker", "hf_bert"
SOFTMAX_KIND, LINEAR_KIND = LM_KINDS = ("hf_causal_lm", "linearized_lm")

_NUMPY_SCALAR = np.float64().__reduce__()[0]

# What fairseq stores besides tensors and built-in types. Building these runs nothing.
SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    collections.defaultdict,
    dict,
    list,
    int,
    Any,
    DictConfig,
    ListConfig,
    base.ContainerMetadata,
    base.Metadata,
    nodes.AnyNode,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # Its name before NumPy 2.
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "bool")),
]


def allow_fairseq_globals() -> None:
    torch.serialization.add_safe_globals(SAFE_GLOBALS)


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """Any fairseq checkpoint. Its tensors are read from the disk only when they are used."""
    remedy = "Give a checkpoint that fairseq-train wrote"
    if not Path(path).is_file():
        raise InputError("no such file", remedy, path=path)
    allow_fairseq_globals()
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except PermissionError as error:
        raise InputError(f"cannot be read: {error.strerror}", path=path) from None
    except Exception as error:  # A damaged pickle can raise anything.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and refused:
            cause = f"loading it would run {refused[1]}, which is not allowed"
        else:
            cause = "this is not a checkpoint, or it is cut off"
        raise InputError(cause, remedy, path=path) from error
    if not isinstance(state, dict) or not isinstance(state.get("model"), dict):
        raise InputError("this is not a fairseq checkpoint", remedy, path=path)
    return state


def describe(kind: str, description: dict[str, Any]) -> dict[str, Any]:
    """A model's description as checkpoints and exports hold it."""
    return {"format_version": FORMAT_VERSION, "kind": kind, **description}


def checkpoint_description(state: dict[str, Any], path: StrPath, *kinds: str) -> dict[str, Any]:
    """The description in a checkpoint, which must be of one of `kinds`."""
    description = (state.get("task_state") or {}).get(DESCRIPTION_KEY)
    return check_description(description or describe(_architecture(state), {}), path, *kinds)


def check_description(description: Any, path: StrPath, *kinds: str) -> dict[str, Any]:
    version = description.get("format_version") if isinstance(description, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"has format version {version}, and this release reads version {FORMAT_VERSION}",
            "Upgrade fairseq_ext",
            path=path,
        )
    if description.get("kind") not in kinds:
        raise InputError(
            f"holds a model of the kind {description.get('kind')}",
            f"Here it must be one trained with --arch {' or '.join(kinds)}",
            path=path,
        )
    return description


def check_weights(model: torch.nn.Module, weights: dict[str, Any], path: StrPath) -> None:
    """Refuse weights that a strict load would, naming the first that differs."""
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    for name in {**expected, **found}:
        if expected.get(name) != found.get(name):
            raise InputError(
                f"does not fit the model: {name} is {found.get(name, 'absent')} there and "
                f"{expected.get(name, 'absent')} in the model",
                "Use the model flags that it was trained with, or another --save-dir",
                path=path,
            )


def network_weights(state: dict[str, Any]) -> dict[str, torch.Tensor]:
    """A checkpoint's weights, named as in the network that its fairseq model wraps."""
    return {name.removeprefix("network."): tensor for name, tensor in state["model"].items()}


def stored_kind(path: StrPath) -> str | None:
    """The kind of model in one of our checkpoints, and None for anything else."""
    state = read_checkpoint(path) if Path(path).is_file() else {}
    return (state.get("task_state") or {}).get(DESCRIPTION_KEY, {}).get("kind")


def load_weights(network: torch.nn.Module, weights: dict[str, Any], path: StrPath) -> None:
    check_weights(network, weights, path)
    network.load_state_dict(weights)


def _architecture(state: dict[str, Any]) -> str:
    model = (state.get("cfg") or {}).get("model") or state.get("args") or {}
    fields = model if isinstance(model, dict | DictConfig) else vars(model)
    return fields.get("_name") or fields.get("arch") or "unknown"
