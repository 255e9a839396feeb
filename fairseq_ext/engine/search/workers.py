"""Runs the batches of a search in threads, one thread for each batch.

A step is too small for many cores to share, and a core that is busy with another program would hold
up all the rest.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

import torch

Batch = TypeVar("Batch")
Result = TypeVar("Result")
_MOST_WORKERS = 4  # More would wait for each other's turn in Python.
_is_abandoned: ContextVar[threading.Event] = ContextVar("is_abandoned")  # Only a worker has one.


def stop_if_abandoned() -> None:
    """End a worker's batch once nobody waits for it, as after Ctrl-C."""
    if (event := _is_abandoned.get(None)) and event.is_set():
        raise CancelledError


def count_workers(device: torch.device) -> int:
    return min(torch.get_num_threads(), _MOST_WORKERS) if device.type == "cpu" else 1


def in_threads(
    run: Callable[[Batch], Result], batches: Sequence[Batch], workers: int
) -> Iterator[Result]:
    """Run the batches in threads, and yield their results in order.

    The workers divide torch's threads among themselves.
    """
    threads, workers = torch.get_num_threads(), min(workers, len(batches))
    if workers < 2:
        yield from map(run, batches)
        return
    shares = [(threads + number) // workers for number in range(workers)]

    is_abandoned = threading.Event()

    def take_share() -> None:
        _is_abandoned.set(is_abandoned)
        torch.get_num_threads()  # A thread's first call resets its count to the last one set.
        torch.set_num_threads(max(1, shares.pop()))

    pool = ThreadPoolExecutor(workers, initializer=take_share)
    pending: deque[Future[Result]] = deque()
    try:
        for batch in batches:
            pending.append(pool.submit(run, batch))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        is_abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # Later threads would start with a worker's share.
