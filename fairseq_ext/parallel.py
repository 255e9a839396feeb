"""Work on a stream of items in forked processes, with the results in order."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_function: Callable[[Any], Any]  # Only a worker has one.


def usable_cores() -> int:
    # Only Linux forks safely, and a spawned worker would spend seconds on its imports.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """The workers inherit `function`, so it may hold anything. Items and results are copied."""
    items = iter(items)
    first = list(islice(items, workers))
    if len(first) < 2:
        yield from map(function, first)
        yield from map(function, items)
        return
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(first), context, _start_worker, (function,)) as pool:
        pending = deque(pool.submit(_call, item) for item in first)
        for item in items:
            pending.append(pool.submit(_call, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _call(item: Any) -> Any:
    return _function(item)


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    gc.freeze()  # The parent's garbage may hold a GPU's memory, which a fork cannot free.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to answer.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """After a kill, a worker would wait for ever, holding any lock that it inherited."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
