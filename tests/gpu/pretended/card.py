"""What lies in the pretended GPU's memory, and which process may use it."""

import os
import weakref

import torch

DEVICE = torch.device("cuda", 0)


class Card:
    """A tensor is on the card if its storage is listed here. Its numbers stay on the host."""

    def __init__(self, capacity=80 << 30, capability=(9, 0)):
        self.capacity, self.capability = capacity, capability
        self.used = self.peak = 0
        self.refusals = []  # Of operations, also where the caller caught the error.
        self._storages, self._process = set(), None

    def start(self):
        """What any call to CUDA does first."""
        if self.is_in_bad_fork():
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        self._process = os.getpid()

    def is_started(self):
        return self._process == os.getpid()

    def is_in_bad_fork(self):
        return self._process not in (None, os.getpid())

    def holds(self, storage):
        return storage._cdata in self._storages

    def take(self, storage):
        if self.holds(storage):
            return storage
        self.start()
        size = storage.nbytes()
        if self.used + size > self.capacity:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        self._storages.add(storage._cdata)
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self._release, storage._cdata, size)
        return storage

    def reset_peak(self):
        self.peak = self.used

    def _release(self, key, size):
        self._storages.remove(key)
        self.used -= size
