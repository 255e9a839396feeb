"""The store of what takes long to derive: prepared models, tokenized data and metrics' scores.

An entry is a folder. Its `content` is what was derived, and its time is that of its last use.
Each process that has used it holds a shared lock on its `users` until that process ends.
"""

import fcntl
import hashlib
import json
import logging
import os
import re
import secrets
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath, cache_folder, drafted, is_open_as, joint_hash, remove
from fairseq_ext.migrations import former_cache_entries

logger = logging.getLogger(__name__)

_LIMIT_VARIABLE, _DEFAULT_GIGABYTES = "FAIRSEQ_EXT_CACHE_GB", "20"
# Only what has such a name is ever deleted, since a --cache-dir may hold the user's own files.
_NAME = re.compile(r"fairseq_ext-[a-z]+-[0-9a-f]{32}")
_USERS, _CHECKSUMS = "users", "checksums.json"
# The libraries whose releases may change a token, a score or a trained weight.
_LIBRARIES = (
    "babel fairseq-fixed numpy peft py3langid pystemmer rapidfuzz regex sacrebleu sacremoses "
    "scipy sentencepiece sentencex tokenizers torch transformers unicode-rbnf"
).split()
_held: dict[Path, int] = {}  # The open `users` file of each entry that this process has used.
_holding = threading.Lock()


def key_of(inputs: object) -> str:
    """Return a cache key for `inputs` and this software. Their `repr` must tell them apart."""
    return hashlib.sha256(ascii((_software(), inputs)).encode()).hexdigest()[:32]


@cache
def _software() -> list[str | None]:
    code = joint_hash(Path(__file__).parent, ("**/*.py", "**/*.[ch]", "**/*.html", "**/*.css"))
    return [code, *map(_release, _LIBRARIES)]


def _release(library: str) -> str | None:
    """A library's version without its build, such as +cpu, so that results can change machines."""
    try:
        return metadata.version(library).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None


class Entry:
    """The files that are derived from `inputs`. `kind` is one word that says what they are."""

    def __init__(self, kind: str, inputs: object, root: StrPath | None = None) -> None:
        self.root = Path(root or cache_folder()).absolute()
        self.folder = self.root / f"fairseq_ext-{kind}-{key_of(inputs)}"
        self._content = self.folder / "content"

    def find(self) -> Path | None:
        """Return the folder of the entry's files, or None if they are missing or damaged."""
        if not os.access(self._content, os.R_OK):
            return None
        with suppress(OSError):  # The store may be read-only.
            self.hold()
        try:
            checksums = json.loads((self._content / _CHECKSUMS).read_bytes())
            return self._content if checksums == _checksums(self._content) else None
        except (OSError, ValueError):
            return None

    def make(self, write: Callable[[Path], None]) -> Path:
        """Return the folder of the entry's files, which `write` fills if missing or damaged.

        One process writes while the others wait. A store that cannot be written raises OSError.
        """
        if found := self.find():
            return found
        limit = size_limit()  # A mistake in it shows before the work.
        with _turn_to_write(self.hold() / "writer"):
            if found := self.find():
                return found
            remove(self._content)
            with drafted(self._content, self._content.with_suffix(".tmp")) as draft:
                draft.mkdir()
                write(draft)
                checksums = _checksums(draft)
                (draft / _CHECKSUMS).write_text(json.dumps(checksums))
        prune(self.root, limit)
        return self._content

    def hold(self) -> Path:
        """Keep the entry from being pruned while this process runs, and return its own folder."""
        path = self.folder / _USERS
        with _holding:
            # It may be pruned just before the lock is taken, or deleted by hand at any time.
            while not (path in _held and is_open_as(path, _held[path])):
                if path in _held:
                    os.close(_held.pop(path))
                self.folder.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    _held[path] = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
                    with suppress(OSError):  # A file system without locks is never pruned.
                        fcntl.flock(_held[path], fcntl.LOCK_SH)
        with suppress(PermissionError):  # Another user may own it.
            os.utime(self.folder)
        return self.folder


def _turn_to_write(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout  # A start that only reads is spared this import.

    lock = FileLock(path)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        logger.info("waiting for the process that holds %s to prepare the data", path)
        return lock.acquire()


def checksum(data: bytes, start: int = 0) -> int:
    """Return the CRC-32 that detects damage. `start` is the checksum of the bytes before."""
    return zlib.crc32(data, start)


def _checksums(folder: Path) -> dict[str, int]:
    found = {}
    for path in folder.iterdir():
        if path.name != _CHECKSUMS:
            found[path.name] = 0
            with path.open("rb") as file:
                while block := file.read(2**20):
                    found[path.name] = checksum(block, found[path.name])
    return found


def size_limit() -> float:
    """The most bytes that one store keeps."""
    text = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"{_LIMIT_VARIABLE} is {text!r:.40}", "Give a number of gigabytes, such as 20")


def prune(root: Path, limit: float) -> None:
    """Delete the entries that were used longest ago, until the rest fit or are all in use."""
    entries = sorted(_measured_entries(root))
    total = sum(size for _, size, _, _ in entries)
    for _, size, path, lock in entries:
        if total > limit:
            with suppress(OSError):  # It is in use, another user's, or already gone.
                _delete(path, lock)
                total -= size


def _measured_entries(root: Path) -> Iterator[tuple[float, int, Path, Path]]:
    """Each entry's time of last use, its size, its path, and the file that its users lock."""
    locks = {path: path / _USERS for path in root.glob("*") if _NAME.fullmatch(path.name)}
    former = former_cache_entries(root, is_default=root == cache_folder().absolute())
    locks |= {path: path.with_suffix(".lock") for path in former}
    for path, lock in locks.items():
        with suppress(OSError):  # Another process is changing it.
            if not path.is_symlink():
                size = sum(file.stat().st_size for file in (path, *path.rglob("*")))
                yield path.stat().st_mtime, size, path, lock


def _delete(path: Path, lock: Path) -> None:
    # Once it is renamed, nobody can find half of it. What a kill leaves is pruned in its turn.
    doomed = path.with_name(f"fairseq_ext-deleted-{secrets.token_hex(16)}")
    with lock.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not is_open_as(lock, file.fileno()):
            raise FileNotFoundError(lock)
        if lock.parent == path:
            path.rename(doomed)
        else:  # An earlier release kept the lock beside its entry.
            remove(path)
            lock.unlink()
    remove(doomed)
