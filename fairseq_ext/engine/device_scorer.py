"""Scoring in two parts: workers prepare batches on the host while the device computes."""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.attention import without_cudnn_attention
from fairseq_ext.engine.memory import BatchLimit, device_gib
from fairseq_ext.engine.search.workers import count_workers, in_threads
from fairseq_ext.engine.tokens import check_cuts
from fairseq_ext.engine.transfer import fetch_later
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer
from fairseq_ext.parallel import parallel_map, usable_cores

_MOST_WORKERS = 8
Chunk = Sequence[NBestList]


@dataclass(frozen=True)
class Work:
    batches: list[Any]
    places: np.ndarray  # [hypotheses], where each one's score is in the batches' joined outputs
    # Where hypotheses are scored in parts, `places` is theirs, and this has each one's first part.
    firsts: np.ndarray | None = None


class DeviceScorer(Scorer):
    cuts_long_texts = False
    # Whether each of a CPU's cores takes its own batch, so that none waits for Python or another.
    runs_in_threads = False

    def __init__(self, device: torch.device, batch_tokens: int) -> None:
        self.limit = BatchLimit(batch_tokens)
        device_gib(device)  # The workers inherit the answer.
        # A CPU's cores are busy with the model.
        self.workers = 1 if device.type == "cpu" else min(usable_cores(), _MOST_WORKERS)

    @abstractmethod
    def prepare(self, lists: Chunk, batch_tokens: int) -> Work:
        """Make the batches. This may run in a forked process, and must not touch the device."""

    @abstractmethod
    def run(self, batch: Any) -> Tensor:
        """Start a batch on the device, without waiting for its outputs."""

    def check_cuts(self, name: str, count: int, lists: Chunk) -> None:
        texts = (text for nbest in lists for text in (nbest.source or "", *nbest.texts))
        check_cuts(name, count, texts, allowed=self.cuts_long_texts)

    def gather(self, outputs: Tensor, places: np.ndarray) -> Callable[[], np.ndarray]:
        """Start to fetch the score of each hypothesis."""
        fetch = fetch_later(outputs)
        return lambda: fetch()[places]

    def finish(self, lists: Chunk, scores: list[np.ndarray]) -> list[np.ndarray]:
        """A last change to the scores, on the host."""
        return scores

    def score(self, lists: Chunk) -> list[np.ndarray]:
        return self._start(lists, 0, None)()

    def score_chunks(self, chunks: Iterable[Chunk]) -> Iterator[list[np.ndarray]]:
        if self.workers < 2:
            yield from map(self.score, chunks)
            return
        waiting: deque[tuple[Chunk, int]] = deque()  # What the workers have been given.

        def orders() -> Iterator[tuple[Chunk, int]]:
            for chunk in chunks:
                waiting.append((chunk, self.limit.size))
                yield waiting[-1]

        prepared = parallel_map(partial(self._prepare_apart, os.getpid()), orders(), self.workers)
        started = (self._start(*waiting.popleft(), work) for work in prepared)
        # The device has the next chunk before the host waits for this one.
        for earlier in islice(started, 1):
            for later in started:
                yield earlier()
                earlier = later
            yield earlier()

    def _prepare_apart(self, parent: int, order: tuple[Chunk, int]) -> Work | None:
        if os.getpid() != parent:
            torch.set_num_threads(1)  # The parent's threads do not survive a fork.
        return self.prepare(*order) if any(nbest.hypotheses for nbest in order[0]) else None

    @torch.inference_mode()
    def _start(self, lists: Chunk, size: int, ready: Work | None) -> Callable[[], list[np.ndarray]]:
        """Start to score lists on the device.

        `ready` was prepared for batches of `size`, which may no longer fit.
        """
        counts = [len(nbest.hypotheses) for nbest in lists]
        if not any(counts):
            return lambda: [np.zeros(0) for _ in lists]

        def launch(batch_tokens: int) -> Callable[[], np.ndarray]:
            work = ready if ready and batch_tokens == size else self.prepare(lists, batch_tokens)
            with without_cudnn_attention():
                fetch = self.gather(torch.cat(self._run_all(work.batches)), work.places)
            firsts = work.firsts
            return fetch if firsts is None else lambda: np.add.reduceat(fetch(), firsts)

        fetch = self.limit.attempt(launch)
        return lambda: self.finish(lists, np.split(finite(fetch()), np.cumsum(counts)[:-1]))

    def _run_all(self, batches: list[Any]) -> list[Tensor]:
        workers = count_workers(torch.device("cpu")) if self.runs_in_threads else 1
        return list(in_threads(torch.inference_mode()(self.run), batches, workers))


def finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise InputError(
            "the model gave a score that is not a finite number",
            "Try --precision fp32; if that fails too, its training diverged",
        )
    return scores
