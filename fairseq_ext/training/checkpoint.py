"""Reading fairseq checkpoints without running their code, and without fairseq."""

import argparse
import collections
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from omegaconf import DictConfig, ListConfig, base, nodes

from fairseq_ext.errors import InputError, check_version
from fairseq_ext.files import StrPath
from fairseq_ext.migrations import migrate_description

# The key in a checkpoint's task state under which a model describes itself.
DESCRIPTION_KEY = "fairseq_ext"
FORMAT_VERSION = 3

Checkpoint = dict[str, Any]  # All that fairseq stores.
NamedTensors = dict[str, torch.Tensor]


class Description(TypedDict, total=False):
    """All but the weights that it takes to build a model again, in plain data."""

    format_version: int
    kind: str
    settings: dict[str, Any]
    files: dict[str, str]  # The text of each file by its name.
    raw_files: dict[str, str]  # In a checkpoint, files that need not be text, read as Latin-1.
    has_own_head: bool  # Whether the output layer is not the input embedding.
    has_learning_rows: bool  # Whether the embeddings of added characters are weights of their own.
    base_model: dict[str, Any]  # A `BaseModel`, if its weights are left out.
    files_dtype: str  # The precision of the pretrained model's files, unless that is float32.
    fairseq_config: dict[str, Any]  # The flags of a model that stock fairseq first trained.
    frozen_segments: bool  # Only DrNMT's model has this.


class _Meter:
    """Stands in for the timers and averages that old checkpoints hold as objects."""


_OLD_METERS: list[Any] = [
    (_Meter, f"{module}.{kind}Meter")
    for module in ("fairseq.meters", "fairseq.logging.meters")
    for kind in ("Average", "Time", "Stopwatch")
]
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


def read_checkpoint(path: StrPath) -> Checkpoint:
    """Open any fairseq checkpoint. Its tensors are read from the disk only when they are used."""
    remedy = "Give a checkpoint that fairseq-train wrote"
    state = load_safely(path, remedy, _OLD_METERS)
    if not isinstance(state, dict) or not isinstance(state.get("model"), dict):
        raise InputError("this is not a fairseq checkpoint", remedy, path=path)
    return state


def load_safely(path: StrPath, remedy: str, stand_ins: list[Any]) -> Any:
    """Load a file of torch without running its code.

    `stand_ins` has pairs of a harmless class and the name in the file that it stands for.
    """
    if not Path(path).is_file():
        raise InputError("no such file", remedy, path=path)
    torch.serialization.add_safe_globals(SAFE_GLOBALS)
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except PermissionError as error:
        raise InputError(f"cannot be read: {error.strerror}", path=path) from None
    except Exception as error:  # A damaged pickle can raise anything.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and refused:
            cause = f"loading it would run {refused[1]}, which is not allowed"
        else:
            cause = "this is not a checkpoint, or it is cut off"
        raise InputError(cause, remedy, path=path) from error


def describe(kind: str, description: Description) -> Description:
    """A model's description as checkpoints and exports hold it."""
    return {"format_version": FORMAT_VERSION, "kind": kind, **description}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def described_dtype(description: Description) -> torch.dtype:
    """The precision of the files that a checkpoint's training started from."""
    halves = {dtype_name(each): each for each in (torch.bfloat16, torch.float16)}
    return halves.get(description.get("files_dtype", ""), torch.float32)


def checkpoint_description(state: Checkpoint, path: StrPath, *kinds: str) -> Description:
    """The description in a checkpoint, which must be of one of `kinds` if any are given."""
    description = (state.get("task_state") or {}).get(DESCRIPTION_KEY)
    if not description:
        flags = stored_flags(state, "model")
        description = describe(flags.get("_name") or flags.get("arch") or "unknown", {})
    return check_description(description, path, *kinds)


def check_description(description: Description, path: StrPath, *kinds: str) -> Description:
    """Refuse a description of another kind or a later version, and bring it up to date."""
    version = description.get("format_version") if isinstance(description, dict) else None
    check_version(version, FORMAT_VERSION, path)
    if kinds and description.get("kind") not in kinds:
        raise InputError(
            f"holds a model of the kind {description.get('kind')}",
            f"Here it must be one trained with --arch {' or '.join(kinds)}",
            path=path,
        )
    migrate_description(description)
    description["format_version"] = FORMAT_VERSION
    return description


def check_weights(model: torch.nn.Module, weights: NamedTensors, path: StrPath) -> None:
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


def network_weights(state: Checkpoint) -> NamedTensors:
    """A checkpoint's weights, named as in the network that its fairseq model wraps."""
    return {name.removeprefix("network."): tensor for name, tensor in state["model"].items()}


def load_weights(network: torch.nn.Module, weights: NamedTensors, path: StrPath) -> None:
    check_weights(network, weights, path)
    network.load_state_dict(weights)


def stored_flags(state: Checkpoint, group: str) -> Mapping[str, Any]:
    """The flags of a checkpoint's `model` or `task`. Old checkpoints have one group for all."""
    flags = (state.get("cfg") or {}).get(group) or state.get("args") or {}
    return vars(flags) if isinstance(flags, argparse.Namespace) else flags


def task_name(state: Checkpoint) -> str:
    flags = stored_flags(state, "task")
    return flags.get("_name") or flags.get("task", "unknown")
