"""Writing a file whole or not at all, and naming a file by its content."""

import errno
import hashlib
import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fairseq_ext.errors import InputError

StrPath = str | os.PathLike[str]

# A file system's clock is coarse, so a newer file may change again and keep its time.
_SECONDS_TO_SETTLE = 2
_hashes: dict[tuple[int, ...], str] = {}


def real_path(path: StrPath) -> Path:
    """Return the absolute path with all links followed. The file need not exist."""
    try:
        Path(path).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError("this is a loop of links", "Give another path", path=path) from None
    return Path(path).resolve()


def is_stream(path: StrPath) -> bool:
    """Whether a path names a pipe, a device or an open descriptor.

    Such a path is written to, while a regular file is replaced.
    """
    file = Path(path)
    is_special = file.exists() and not file.is_file() and not file.is_dir()
    return is_special or _descriptor(file) is not None


def _descriptor(path: Path) -> int | None:
    """The number of the open file that a path such as /dev/stdout names, through any links."""
    real_path(path)
    folders = {real_path(name) for name in ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")}
    while not (path.name.isdecimal() and real_path(path.parent) in folders):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


def is_open_as(path: Path, descriptor: int) -> bool:
    """Whether the path still names an open file, which may have been deleted or replaced."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def check_writable(path: StrPath) -> None:
    """Refuse an output path that cannot be written, before the work that it is to hold."""
    if is_stream(path):
        return
    target = real_path(path)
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
    """Turn the error of a full disk into one that names `path`, or else the temporary folder."""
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
    """Yield a path to write a file or a folder to, which replaces `target` if the block succeeds.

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
    """Delete a file or a folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


@contextmanager
def atomic_output(path: StrPath) -> Iterator[BinaryIO]:
    """Open a draft of the file. A symbolic link is written through, and not replaced."""
    check_writable(path)
    with needing_room(path):
        if not is_stream(path):
            with drafted(real_path(path)) as draft, draft.open("xb") as file:
                yield file
            return
        # Opened anew, a descriptor would not share its place in the file with the shell.
        number = _descriptor(Path(path))
        with Path(path).open("ab") if number is None else os.fdopen(os.dup(number), "wb") as stream:
            yield stream


def write_lines(path: StrPath, lines: Iterable[str]) -> None:
    with atomic_output(path) as file:
        file.writelines(line.encode() for line in lines)


def content_hash(path: StrPath, *, ignore: Callable[[Path], bool] = lambda _: False) -> str:
    """The SHA-256 of a file, or of the names and contents of a folder's visible files."""
    root = Path(path)
    if not root.is_dir():
        return _file_hash(root)
    digest = hashlib.sha256()
    for name in sorted(entry.relative_to(root) for entry in root.rglob("*") if entry.is_file()):
        if not any(part.startswith(".") for part in name.parts) and not ignore(root / name):
            digest.update(os.fsencode(f"{name.as_posix()}\0{content_hash(root / name)}\0"))
    return digest.hexdigest()


def _file_hash(path: Path) -> str:
    """Read a file only once while it stays the same. Many adapters may lie over one large model."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if (state := file_state(status)) in _hashes:
            return _hashes[state]
        is_settled = time.time() - status.st_ctime > _SECONDS_TO_SETTLE
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled and stat.S_ISREG(status.st_mode):
        _hashes[state] = digest
    return digest


def file_state(status: os.stat_result) -> tuple[int, ...]:
    """Return what changes whenever a file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size


def joint_hash(folder: Path, patterns: Iterable[str]) -> str:
    """The SHA-256 of the contents of those files in a folder that match any of the patterns."""
    files = sorted(file for pattern in patterns for file in folder.glob(pattern))
    return hashlib.sha256(" ".join(map(content_hash, files)).encode()).hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fairseq_ext"
