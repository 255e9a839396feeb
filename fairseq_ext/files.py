"""Writing a file whole or not at all, and naming a file by its content."""

import errno
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fairseq_ext.errors import InputError

StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> None:
    """Fail before the work that a file is to hold, not after it."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError("this is a folder", "Give a file name for the output", path=path)
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(
            f"cannot be written: {error.strerror}",
            "Choose a folder that exists and is writable",
            path=path,
        ) from None


@contextmanager
def needing_room(path: StrPath | None = None) -> Iterator[None]:
    """Say whose disk is full: that of `path`, or by default the temporary folder's."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"cannot be written: {error.strerror}",
            "Make room there" if path else "Make room there, or set TMPDIR to another folder",
            path=path or tempfile.gettempdir(),
        ) from None


@contextmanager
def drafted(target: Path, draft: Path | None = None) -> Iterator[Path]:
    """Where to write a file or a folder that replaces `target` if the block ends without an error.

    Give a fixed `draft` for large output, so that the next run clears what a kill left of it.
    """
    draft = draft or target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    remove(draft)
    try:
        yield draft
        for written in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with written.open("rb+") as file:  # A crash of the machine could leave zeros in it.
                os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """A file or a folder, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


@contextmanager
def atomic_output(path: StrPath) -> Iterator[BinaryIO]:
    """Open a draft of the file. A symbolic link is written through, and not replaced."""
    check_writable(path)
    with needing_room(path), drafted(Path(path).resolve()) as draft, draft.open("xb") as file:
        yield file


def content_hash(path: StrPath, *, ignore: Callable[[Path], bool] = lambda _: False) -> str:
    """The SHA-256 of a file, or of the names and contents of a folder's visible files."""
    root = Path(path)
    if not root.is_dir():
        with root.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for name in sorted(entry.relative_to(root) for entry in root.rglob("*") if entry.is_file()):
        if not any(part.startswith(".") for part in name.parts) and not ignore(root / name):
            digest.update(os.fsencode(f"{name.as_posix()}\0{content_hash(root / name)}\0"))
    return digest.hexdigest()
