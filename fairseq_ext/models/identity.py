"""Which files make up a model, and how it is told from any other.

`identify` gives the identity under which anything that is derived from a model is kept.
The hashes below it are written into users' files, so their values must never change.
"""

import hashlib
import json
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.files import content_hash, file_state, joint_hash, real_path
from fairseq_ext.models.spec import ModelSpec

WEIGHTS_FORMAT = "fairseq-ext weights"
COMET_SETTINGS, COMET_WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"
# The names under which fairseq's own hub interface looks for a checkpoint's subword model.
_SUBWORD_FILES = ("sentencepiece.bpe.model", "bpecodes", "code")
TRANSLATION, LANGUAGE_MODELING = "translation", "language_modeling"  # Stock fairseq's tasks.
FAIRSEQ_EXPORT_FILE = "model.pt"  # The stock checkpoint in the export of a fairseq model.
ADAPTERS_FILE = "adapters.json"  # In an export that holds only adapters. It names their base.
_WEIGHTS = ("*.safetensors", "*.bin")
_OWN_FILES = (
    *_WEIGHTS,
    *"*.json *.yaml *.jinja additional_chat_templates/*".split(),
    *"*.model *.model.v[0-9] *.spm *.codes *.tiktoken *.tokenizer".split(),
    *"vocab*.txt merges.txt dict*.txt".split(),
    *(COMET_WEIGHTS, FAIRSEQ_EXPORT_FILE, "bpecodes"),
    "[0-9]_*/*",  # The modules of sentence-transformers, such as 1_Pooling.
)


@dataclass(frozen=True)
class Identity:
    """The files and names that identify a model: all that loading it reads.

    Its digest depends on no path, so a model that moves stays the same.
    """

    files: list[Path]
    names: str  # Those of the files, and a hub model's name and commit.
    is_pinned: bool  # False if a hub model's commit is unknown, so that it may change unnoticed.

    def digest(self) -> str:
        with _reading():
            return _hash_of([self.names, *map(content_hash, self.files)])


def identify(model: ModelSpec) -> Identity:
    """The identity of a checkpoint, a folder or a hub model. For the last, this asks the hub."""
    files, remote = model_files(model), _base_on_hub(model) if model.is_local else model
    names = [path.name for path in files]
    commit = remote and (remote.fetch_commit() or remote.cached_commit())
    if remote:
        names.append(f"{remote.name}@{commit or remote.revision}")
    return Identity(files, " ".join(names), bool(commit or not remote))


def model_files(model: ModelSpec) -> list[Path]:
    """Return the local files that loading a model reads, but for those in the hub's cache."""
    paths = [*model.members, *model.files.values()] if model.is_local else []
    with _reading():
        return [file for path in paths for file in _own_files(Path(path))] + _borrowed_files(model)


def model_stamp(model: ModelSpec) -> Hashable:
    """Return a value that changes with a model's files, without reading them."""
    if not model.is_local:
        return str(model.pinned())
    return tuple(file_state(path.stat()) for path in model_files(model) if path.exists())


def _own_files(path: Path) -> list[Path]:
    """Return a model's files at a path, without the checkpoints, logs and results beside them."""
    if not path.is_dir():
        return [path]
    found = {file for pattern in _OWN_FILES for file in path.glob(pattern) if file.is_file()}
    return sorted(file for file in found if file.name[0] != "." and not is_weights_file(file))


def is_weights_file(path: Path) -> bool:
    """Whether a file holds weights from `tune`, which are no part of a model in its folder."""
    with path.open("rb") as file:
        return f'"{WEIGHTS_FORMAT}"'.encode() in file.read(64)


def _borrowed_files(model: ModelSpec) -> list[Path]:
    """The files that a model reads from outside the paths that the user gave."""
    path = Path(model.members[0])
    if not model.is_local:
        return []
    if path.is_dir():
        if folder := base_folder(path):
            return _own_files(folder)
        base = _adapters_base(path)
        return (model_files(base) if base else []) + _comets_encoder(path)
    if path.as_posix().endswith(COMET_WEIGHTS):
        return model_files(ModelSpec(str(path.absolute().parents[1])))
    return _vocabulary(path, (model.source_lang, model.target_lang))


def base_folder(export: Path) -> Path | None:
    """Return the folder of the base model of an export of adapters, or None if there is none.

    Loading reports a damaged file.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        base = real_path(export / json.loads((export / ADAPTERS_FILE).read_bytes())["base"])
        if base.is_dir():
            return base
    return None


def _adapters_base(folder: Path) -> ModelSpec | None:
    """Return the base model that a folder of PEFT's adapters names, or None.

    Loading reports a file that is damaged.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        config = json.loads((folder / "adapter_config.json").read_bytes())
        name = config["base_model_name_or_path"]
        if not Path(name, "adapter_config.json").exists():  # That could go round in a circle.
            return ModelSpec(name, config.get("revision"))
    return None


def _base_on_hub(model: ModelSpec) -> ModelSpec | None:
    base = _adapters_base(Path(model.name))
    return base if base and not base.is_local else None


def _comets_encoder(folder: Path) -> list[Path]:
    """The configuration and the tokenizer, if COMET's settings name a folder for them."""
    if (folder / COMET_SETTINGS).is_file():
        import yaml

        with suppress(yaml.YAMLError, RecursionError, LookupError, TypeError):  # Left to loading.
            settings = yaml.load((folder / COMET_SETTINGS).read_bytes(), yaml.BaseLoader)
            name = settings["pretrained_model"]
            for encoder in filter(Path.is_dir, (folder / name, Path(name))):
                return [f for f in _own_files(encoder) if not any(map(f.match, _WEIGHTS))]
    return []


def _vocabulary(checkpoint: Path, given: tuple[str | None, str | None]) -> list[Path]:
    """The dictionaries and the subword model of a checkpoint of stock fairseq."""
    if not (task := _stock_task(checkpoint)):
        return []
    folders = vocabulary_folders(checkpoint, task.data)
    if task.name == LANGUAGE_MODELING:
        names = {dictionary_name("")}
    elif pair := next(filter(all, (given, task.languages)), None):
        names = set(map(dictionary_name, pair))
    else:  # Loading infers the languages, so any dictionary may count.
        names = {file.name for folder in folders for file in folder.glob("dict.*.txt")}
    dictionaries = [find_vocabulary(folders, [name]) for name in sorted(names)]
    return list(filter(None, [*dictionaries, find_vocabulary(folders)]))


class _StockTask(NamedTuple):
    name: str
    data: str | None
    languages: tuple[str | None, str | None]


def stock_checkpoint(path: Path) -> Path:
    """Return the checkpoint in a fairseq model's export, or the path itself if it is no folder."""
    return path / FAIRSEQ_EXPORT_FILE if path.is_dir() else path


def fairseq_task(model: ModelSpec) -> str | None:
    """The task of a model that stock fairseq can load, or None for any other model."""
    path = Path(model.members[0])
    if not (path / "config.json").exists():
        path = stock_checkpoint(path)
    task = _stock_task(path) if path.is_file() else None
    return task.name if task else None


def _stock_task(checkpoint: Path) -> _StockTask | None:
    return _read_task(checkpoint.absolute(), file_state(checkpoint.stat()))


@lru_cache(maxsize=16)
def _read_task(path: Path, _state: object) -> _StockTask | None:
    """Read a checkpoint's stock task, or return None if it has another.

    The result is cached while the file's `_state` stays the same.
    """
    import torch

    from fairseq_ext.training import checkpoint

    try:
        with torch.serialization.skip_data():  # torch's old format would be read whole.
            state = checkpoint.read_checkpoint(path)
    except InputError:  # Loading the model reports it.
        return None
    name, flags = checkpoint.task_name(state), checkpoint.stored_flags(state, "task")
    if name not in (TRANSLATION, LANGUAGE_MODELING):
        return None
    return _StockTask(name, flags.get("data"), (flags.get("source_lang"), flags.get("target_lang")))


def dictionary_name(language: str | None) -> str:
    return f"dict.{language}.txt" if language else "dict.txt"


def vocabulary_folders(checkpoint: Path, data: str | None) -> list[Path]:
    """Where a fairseq checkpoint's vocabulary is looked for: beside it, and then in its data.

    A relative path started where the training ran, which may be here or above the checkpoint.
    """
    named = list(map(Path, (data or "").split(os.pathsep)))
    above = [folder / each for folder in checkpoint.absolute().parents for each in named if data]
    found = next(filter(os.path.isdir, [*named, *above]), None)
    return [checkpoint.parent, *named, *([found] if found and found not in named else [])]


def find_vocabulary(folders: list[Path], names: Sequence[str] = _SUBWORD_FILES) -> Path | None:
    """Return the first file in the folders with one of the names, by default the subword model."""
    paths = (folder / name for folder in folders for name in names)
    return next(filter(os.path.isfile, paths), None)  # A folder may be another user's.


def recorded_hash(model: ModelSpec) -> str | None:
    """The hash that weights and scored lists hold for a local model. None for any other.

    It is `OWN` or `OWN+BORROWED`: that of the paths that were given, and of what else it reads.
    """
    if not model.is_local:
        return None
    with _reading():
        first, *others = model.members
        digest = content_hash(first, ignore=is_weights_file)
        for path in others + [path for _, path in sorted(model.files.items())]:
            if Path(path).is_file():  # A missing one is reported by whoever needs it.
                digest = _hash_of([digest, content_hash(path)])
        if borrowed := _borrowed_files(model):
            digest += "+" + _hash_of([f"{path.name} {content_hash(path)}" for path in borrowed])
    return digest


def is_as_recorded(found: str | None, recorded: str) -> bool:
    """Whether a model's hash matches the one that `recorded_hash` gave earlier.

    A hash that was recorded without its second part is compared without it.
    """
    return found is not None and recorded in (found, found.partition("+")[0])


def base_hash(folder: Path) -> str:
    """Return the hash by which a LoRA checkpoint knows its base model.

    The hash leaves out the tokenizer, since the checkpoint has its own.
    """
    return joint_hash(folder, (*_WEIGHTS, "config.json"))


def _hash_of(words: list[str]) -> str:
    return hashlib.sha256(os.fsencode(" ".join(words))).hexdigest()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        raise InputError(cause, "Check its path and its permissions", path=error.filename) from None
