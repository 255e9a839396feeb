"""Exports: a folder with a model's weights as safetensors, its text files and its description."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.nn.checkpoint import (
    check_description,
    checkpoint_description,
    network_weights,
    read_checkpoint,
)

DESCRIPTION_FILE = "fairseq_ext.json"
ENCODER_FILE = "model.safetensors"  # Under the names that stock transformers looks for.
RERANKER_FILE = "reranker.safetensors"  # Everything else.
_ENCODER = "encoder."


def write_reranker(
    folder: StrPath, description: dict[str, Any], weights: dict[str, Tensor]
) -> None:
    encoder = {k.removeprefix(_ENCODER): v for k, v in weights.items() if k.startswith(_ENCODER)}
    rest = {k: v for k, v in weights.items() if not k.startswith(_ENCODER)}
    with new_folder(folder) as draft:
        for name, tensors in ((ENCODER_FILE, encoder), (RERANKER_FILE, rest)):
            if tensors:
                contiguous = {key: tensor.contiguous() for key, tensor in tensors.items()}
                save_file(contiguous, draft / name, metadata={"format": "pt"})
        write_description(draft, description)


def read_reranker(folder: StrPath, *kinds: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    root, description = Path(folder), read_description(folder, *kinds)
    try:
        weights = load_file(root / RERANKER_FILE)
        if "config.json" in description["files"]:
            weights |= {_ENCODER + k: v for k, v in load_file(root / ENCODER_FILE).items()}
    except (OSError, ValueError, SafetensorError) as error:
        raise damaged(folder, error) from error
    return description, weights


def read_stored_reranker(path: StrPath, *kinds: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """From an export or from a checkpoint."""
    if Path(path).is_dir():
        return read_reranker(path, *kinds)
    state = read_checkpoint(path)
    return checkpoint_description(state, path, *kinds), network_weights(state)


def read_description(folder: StrPath, *kinds: str) -> dict[str, Any]:
    root = Path(folder)
    if not (root / DESCRIPTION_FILE).is_file():
        raise InputError(
            f"this folder has no {DESCRIPTION_FILE}, so it is not an export",
            "Give a checkpoint file, or a folder that `fairseq-ext export` wrote",
            path=folder,
        )
    try:
        description = check_description(
            json.loads((root / DESCRIPTION_FILE).read_text(encoding="utf-8-sig")), folder, *kinds
        )
        files = {
            name: (root / Path(name).name).read_text(encoding="utf-8-sig")
            for name in description["files"]
        }
        for name, text in files.items():
            if name.endswith(".json"):
                json.loads(text)  # A file that is cut off fails here, not deep in a library.
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise damaged(folder, error) from error
    return {**description, "files": files}


def damaged(folder: StrPath, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(
        f"this export is damaged: {cause}", "Export the checkpoint again", path=folder
    )


def write_description(folder: Path, description: dict[str, Any]) -> None:
    """Each of its `files` under its own name, and the rest as JSON."""
    for name, text in description["files"].items():
        (folder / Path(name).name).write_text(text, encoding="utf-8")
    summary = json.dumps({**description, "files": sorted(description["files"])}, indent=2)
    (folder / DESCRIPTION_FILE).write_text(summary + "\n", encoding="utf-8")


@contextmanager
def new_folder(path: StrPath) -> Iterator[Path]:
    """A draft that becomes `path` only if the block ends without an error."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError("exists already", "Give a new or empty folder", path=path)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        draft.mkdir(parents=True)
        yield draft
        for file in draft.iterdir():  # safetensors writes files that only their owner can read.
            file.chmod(draft.stat().st_mode & 0o666)
        draft.replace(target)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"cannot be written: {error}", "Choose a writable folder with room", path=path
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
