"""Models that were made ready for this CPU, kept on disk so that the next start skips that work."""

import hashlib
import logging
import os
import pickle
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.files import cache_folder, drafted, joint_hash

logger = logging.getLogger(__name__)

_MOST_BYTES = 8 * 2**30  # Beyond this, the entries that were used longest ago are deleted.


class Prepared:
    """An entry of the cache. `identity` is all that it depends on, but for our code and the CPU.

    It holds tensors, plain values and the dataclasses in `kinds`. Its name ends in its checksum.
    """

    def __init__(self, identity: object, kinds: Sequence[type]) -> None:
        self._folder, self._kinds = cache_folder() / "prepared", list(kinds)
        kernels = load_kernels()
        known_by = (identity, _software(), kernels and kernels.name, _cpu())
        self._key = hashlib.sha256(ascii(known_by).encode()).hexdigest()[:32]

    def load(self) -> Any:
        """None if there is none, or if it is damaged."""
        for path in self._folder.glob(f"{self._key}.*.pt"):
            try:
                if path.name == self._name(path):
                    with torch.serialization.safe_globals(list(self._kinds)):
                        value = torch.load(path, "cpu", weights_only=True, mmap=True)
                    _mark_as_used(path)
                    return value
                path.unlink()
            except (OSError, RuntimeError, pickle.UnpicklingError) as error:
                logger.debug("%s: %s", path, error)
        return None

    def save(self, value: object) -> None:
        """A cache that cannot be written only costs time."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with drafted(self._folder / self._key) as draft:
                torch.save(value, draft)
                name = self._name(draft)
            (self._folder / self._key).replace(self._folder / name)
            _prune(self._folder)
        except (OSError, RuntimeError) as error:  # torch reports a full disk as the second.
            logger.debug("%s: %s", self._folder, error)

    def _name(self, path: Path) -> str:
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(2**20):
                checksum = zlib.crc32(block, checksum)
        return f"{self._key}.{checksum:08x}.pt"


def _mark_as_used(path: Path) -> None:
    with suppress(OSError):  # The cache may be read-only.
        os.utime(path)


def _prune(folder: Path) -> None:
    newest, *others = sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime)
    total = newest.stat().st_size
    for path in others:
        total += path.stat().st_size
        if total > _MOST_BYTES:
            path.unlink()


@cache
def _software() -> tuple[str, ...]:
    ours = joint_hash(Path(__file__).parents[1], ("**/*.[ch]", "**/*.py"))
    return ours, torch.__version__, *map(metadata.version, ("transformers", "tokenizers"))


def _cpu() -> list[str]:
    """Its instruction sets, and which of them torch uses."""
    sets = (name for name, value in torch.cpu.get_capabilities().items() if value is True)
    return [*sorted(sets), torch.backends.cpu.get_cpu_capability()]
