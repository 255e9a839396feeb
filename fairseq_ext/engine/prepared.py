"""Models that were made ready for this CPU, kept on disk so that the next start skips that work."""

import logging
import pickle
from collections.abc import Sequence
from typing import Any

import torch

from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.store import Entry

logger = logging.getLogger(__name__)

_FILE = "prepared.pt"


class Prepared:
    """An entry of the store. `identity` is all that it depends on, but for the software and CPU.

    It holds tensors, plain values and the dataclasses in `kinds`.
    """

    def __init__(self, identity: object, kinds: Sequence[type]) -> None:
        kernels = load_kernels()
        machine = (torch.__version__, kernels and kernels.name, _cpu())
        self._entry, self._kinds = Entry("prepared", (identity, machine)), list(kinds)

    def load(self) -> Any:
        """Return the stored model, or None if it is absent or damaged."""
        if folder := self._entry.find():
            try:
                with torch.serialization.safe_globals(list(self._kinds)):
                    return torch.load(folder / _FILE, "cpu", weights_only=True, mmap=True)
            except (OSError, RuntimeError, pickle.UnpicklingError) as error:
                logger.debug("%s: %s", folder, error)
        return None

    def save(self, value: object) -> None:
        """Store it, unless it is there already. A store that cannot be written only costs time."""
        try:
            self._entry.make(lambda folder: torch.save(value, folder / _FILE))
        except (OSError, RuntimeError) as error:  # torch reports a full disk as the second.
            logger.debug("%s: %s", self._entry.folder, error)


def _cpu() -> list[str]:
    """Describe the CPU's instruction sets, and which of them torch uses."""
    sets = (name for name, value in torch.cpu.get_capabilities().items() if value is True)
    return [*sorted(sets), torch.backends.cpu.get_cpu_capability()]
