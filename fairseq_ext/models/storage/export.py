"""Exports: a folder with a model's weights as safetensors, its text files and its description."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath, drafted, real_path
from fairseq_ext.training.checkpoint import Description, NamedTensors, check_description

DESCRIPTION_FILE = "fairseq_ext.json"
MODEL_FILE = "model.safetensors"  # The name that transformers looks for.


def read_description(folder: StrPath, *kinds: str) -> Description:
    root = Path(folder)
    if not (root / DESCRIPTION_FILE).is_file():
        raise InputError(
            f"this folder has no {DESCRIPTION_FILE}, so it is not an export",
            "Give a checkpoint file, or a folder that `fairseq-ext export` wrote",
            path=folder,
        )
    with reading_export(folder):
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
    return {**description, "files": files}


@contextmanager
def reading_export(folder: StrPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        cause = "this export is damaged: " + str(error).strip().partition("\n")[0]
        raise InputError(cause, "Export the checkpoint again", path=folder) from error


@contextmanager
def writing_export(folder: StrPath, description: Description) -> Iterator[Path]:
    """Yield an export's draft for the weights, then add the description and move it into place."""
    target = real_path(folder)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError("exists already", "Give a new or empty folder", path=folder)
    summary = json.dumps({**description, "files": sorted(description["files"])}, indent=2)
    try:
        with drafted(target) as draft:
            draft.mkdir(parents=True)
            yield draft
            for name, text in {**description["files"], DESCRIPTION_FILE: summary + "\n"}.items():
                (draft / Path(name).name).write_text(text, encoding="utf-8")
            for file in draft.iterdir():  # safetensors writes files that only their owner can read.
                file.chmod(draft.stat().st_mode & 0o666)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"cannot be written: {error}", "Choose a writable folder with room", path=folder
        ) from error


def save_weights(weights: NamedTensors, path: Path) -> None:
    contiguous = {name: tensor.contiguous() for name, tensor in weights.items()}
    save_file(contiguous, path, metadata={"format": "pt"})
