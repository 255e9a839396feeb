"""The lock under which one thread at a time loads or runs models, also after a fork.

The turn is the whole process's, and no object's. While transformers loads a model it changes torch
for every thread, and a search sets torch's seed, its thread count and its kind of attention.
"""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from fairseq_ext.errors import InputError

Item = TypeVar("Item")
_REMEDY = "Start it with multiprocessing's method `spawn` or `forkserver`"


@dataclass
class _Process:
    turn: threading.RLock = field(default_factory=threading.RLock)
    has_used_torch: bool = False
    is_forked_after_use: bool = False
    is_forked_during_use: bool = False  # Then a model, or torch itself, may be half changed.


_process = _Process()


@contextmanager
def taking_turn() -> Iterator[None]:
    """Wait until no other thread loads or runs a model. Turns may be nested."""
    if _process.is_forked_during_use:
        cause = "this process was forked while another thread was using a model"
        raise InputError(cause, _REMEDY)
    with _process.turn:
        if _process.is_forked_after_use:  # OpenMP would wait for ever for the parent's threads.
            sys.modules["torch"].set_num_threads(1)
        try:
            yield
        except (RuntimeError, InputError) as error:
            if _process.is_forked_after_use and _is_about_a_forked_gpu(error):
                raise InputError("a forked process cannot use its parent's GPU", _REMEDY) from error
            raise
        finally:
            _process.has_used_torch = "torch" in sys.modules


def in_turns(items: Iterable[Item]) -> Iterator[Item]:
    """Yield a lazy iterable's items, holding the turn only while the next one is computed."""
    items = iter(items)
    while True:
        with taking_turn():
            try:
                item = next(items)
            except StopIteration:
                return
        yield item


def _is_about_a_forked_gpu(error: Exception) -> bool:
    """Return whether CUDA refused a forked process. Loading wraps that in an error of its own."""
    said = f"{error} {error.__context__}"
    return any(words in said for words in ("forked subprocess", "initialization error"))


def _note_fork() -> None:
    _process.is_forked_after_use = _process.has_used_torch
    if _process.turn.acquire(blocking=False):
        _process.turn.release()
    else:
        _process.is_forked_during_use = True


os.register_at_fork(after_in_child=_note_fork)
