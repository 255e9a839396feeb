"""Checkpoints are written whole or not at all, and read without running their code."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.tasks import TASK_REGISTRY
from fairseq.trainer import Trainer

from fairseq_ext.errors import InputError
from fairseq_ext.files import check_writable, drafted
from fairseq_ext.training.checkpoint import SAFE_GLOBALS, Checkpoint, read_checkpoint
from fairseq_ext.training.patches.wrapping import Function, around

_GIVE_A_CHECKPOINT = "Give a checkpoint that fairseq-train wrote"


class _MissingCheckpoint(InputError, OSError):
    """A missing checkpoint, which is also the OSError that callers of fairseq expect."""


def load_checkpoints_safely() -> None:
    """Since 2.6, torch unpickles only listed classes, and fairseq lists none of those it stores.

    The placeholder is part of a resumed state on its way to the other ranks.
    """
    torch.serialization.add_safe_globals([*SAFE_GLOBALS, distributed_utils._TensorPlaceholder])


def explain_checkpoints_that_do_not_load() -> None:
    """A damaged or foreign file ends in a traceback, in which torch advises loading it unsafely."""

    @around(checkpoint_utils, "get_maybe_sharded_checkpoint_filename")
    def find(original: Function, *args: Any, **kwargs: Any) -> str:
        path = original(*args, **kwargs)
        if not PathManager.exists(path):
            raise _MissingCheckpoint("no such file", _GIVE_A_CHECKPOINT, path=path)
        return path

    @around(checkpoint_utils, "load_checkpoint_to_cpu")
    def load(
        original: Function, path: str, arg_overrides: Any = None, *args: Any, **kw: Any
    ) -> Any:
        try:
            state = original(path, arg_overrides, *args, **kw)
        except Exception as error:  # A damaged pickle can raise anything.
            if "optimizer_history" in read_checkpoint(path):  # Raises if it knows the cause.
                raise
            cause = "this is not a fairseq checkpoint"
            raise InputError(cause, _GIVE_A_CHECKPOINT, path=path) from error
        _check_task(state, (arg_overrides or {}).get("task"), path)
        return state


def _check_task(state: Checkpoint, wanted: object, path: str) -> None:
    """fairseq-validate sets up the checkpoint's task, whatever `--task` says."""
    task = TASK_REGISTRY.get(wanted) if isinstance(wanted, str) else None
    if task is None or not task.__module__.startswith("fairseq_ext."):
        return
    stored = state["cfg"].get("task")
    found = getattr(stored, "_name", None) or getattr(stored, "task", None)
    if found != wanted:
        raise InputError(
            f"was trained with --task {found}, not {wanted}",
            "Give its own task, or another checkpoint",
            path=path,
        )


def explain_optimizers_that_do_not_resume() -> None:
    """After a change of criterion, optimizer or precision, fairseq fails an assertion."""

    @around(Trainer, "load_checkpoint")
    def resume(
        original: Function, trainer: Trainer, filename: str, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            return original(trainer, filename, *args, **kwargs)
        except AssertionError as error:
            if "--reset-optimizer" not in str(error):
                raise
            raise InputError(
                "was trained with another criterion, optimizer or precision "
                f"({str(error).rpartition('. ')[2]})",
                "Give the same flags as then, or add --reset-optimizer",
                path=filename,
            ) from None


def write_checkpoints_whole() -> None:
    """fairseq writes one name of a checkpoint and copies it over the others in place, so a kill
    leaves checkpoint_last.pt cut off. After a failed write, it tries again in the same open file.

    Here the other names are hard links, where the file system has those.
    """

    @around(checkpoint_utils, "torch_persistent_save")
    def save(
        original: Function, state: Checkpoint, filename: str, async_write: bool = False
    ) -> None:
        if async_write or not PathManager.supports_rename(filename):
            original(state, filename, async_write)
            return
        with _replacing(filename) as file:
            torch.save(state, file)

    class WholeCopies(PathManager):
        @staticmethod
        def copy(source: str, target: str, overwrite: bool = False) -> bool:
            if not PathManager.supports_rename(target):
                return PathManager.copy(source, target, overwrite)
            with suppress(OSError), drafted(Path(target), Path(f"{target}.tmp")) as draft:
                os.link(source, draft)
                return True
            with PathManager.open(source, "rb") as original, _replacing(target) as file:
                shutil.copyfileobj(original, file, 1 << 24)
            return True

    checkpoint_utils.PathManager = WholeCopies


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    try:
        with drafted(Path(path), Path(f"{path}.tmp")) as draft, draft.open("wb") as file:
            yield file
    except (OSError, RuntimeError) as error:  # torch raises its own while it handles an OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise InputError(
            f"cannot be written: {cause.strerror}",
            "Make room in --save-dir, and run the same command to go on from the last checkpoint",
            path=path,
        ) from error


def check_the_save_dir_without_a_race() -> None:
    """fairseq makes and removes a file of a fixed name, which ranks yet to join all do at once."""

    def verify(save_dir: str) -> None:
        with suppress(OSError):  # The check reports it.
            Path(save_dir).mkdir(parents=True, exist_ok=True)
        check_writable(Path(save_dir) / "checkpoint_last.pt")

    checkpoint_utils.verify_checkpoint_directory = verify
