"""An ordered map over all cores that reads its input only as fast as it works."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    # Only Linux forks safely, and a spawned worker would spend seconds importing fairseq.
    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    items = iter(items)
    first = list(islice(items, workers))
    if len(first) < 2:
        yield from map(function, first)
        yield from map(function, items)
        return
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(first), context, initializer=_end_with_parent) as pool:
        pending: deque[Future[Result]] = deque(pool.submit(function, item) for item in first)
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _end_with_parent() -> None:
    """After a kill, a worker would wait for ever, holding the cache's lock that it inherited."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
