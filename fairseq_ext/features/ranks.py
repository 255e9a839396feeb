"""Scoring on all the processes that torchrun started.

The first runs the command as if it were alone, and deals its chunks of lists out. The others only
score what they are dealt. The chunks are those of one process, and so are the scores.
"""

import gc
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec, load_feature
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Lists, Scorer, ScoringOptions

Chunk = Sequence[NBestList]
Scores = list[list[np.ndarray]]  # For each chunk and each of its lists.
_TO_JOIN = timedelta(minutes=5)
_TO_WAIT = timedelta(days=365)  # `fit` may train for days between two passes.
# A GPU needs enough chunks at once to be worth starting its workers for.
_CHUNKS_ON_A_CPU, _CHUNKS_ON_A_GPU = 1, 64
_RELEASE, _STOP = "release", "stop"
_TORCHRUN = "RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID".split()
_ranks = 1  # Only a command joins. A Python program's ranks may each have lists of their own.


def run_on_first_rank(command: Callable[[], None]) -> None:
    """Run the command on rank 0. Under torchrun, the other ranks score the lists it sends."""
    global _ranks
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        command()
        return
    from torch import distributed

    rank, _ranks = _join()
    try:
        if rank:
            _serve()
            return
        try:
            command()
        finally:
            _scatter([_STOP] * _ranks)
    finally:
        _ranks = 1
        distributed.destroy_process_group()


def load_distributed(spec: FeatureSpec, options: ScoringOptions | None) -> Scorer:
    """Load a feature. Under torchrun, its scorer shares the work with the other ranks."""
    scorer = load_feature(spec, options)
    return scorer if _ranks == 1 else _Dealer(scorer, spec, options)


def release_models() -> None:
    """Free the models that are no longer used, on every rank, to make room for the next."""
    gc.collect()  # A search leaves its model in a cycle of references.
    if _ranks > 1:
        _scatter([_RELEASE] * _ranks)
        _gather(None)


@dataclass
class _Dealer(Scorer):
    own: Scorer
    spec: FeatureSpec
    options: ScoringOptions | None

    def __post_init__(self) -> None:
        self.needs_source = self.own.needs_source
        self.reads_whole_list = self.own.reads_whole_list

    def begin(self, lists: Lists) -> Scorer:
        started = self.own.begin(lists)  # One that keeps track of a pass has to see all of it.
        return self if started is self.own else started

    def faults(self, sample: Chunk) -> list[str]:
        return self.own.faults(sample)

    def score(self, lists: Chunk) -> list[np.ndarray]:
        return self.own.score(lists)

    def score_chunks(self, chunks: Iterable[Chunk]) -> Iterator[list[np.ndarray]]:
        chunks = iter(chunks)
        each = _CHUNKS_ON_A_GPU if self.own.workers > 1 else _CHUNKS_ON_A_CPU
        while dealt := list(islice(chunks, each * _ranks)):
            _scatter([(self.spec, self.options, dealt[rank::_ranks]) for rank in range(_ranks)])
            results = _gather(_attempt(lambda: self.own, dealt[::_ranks]))
            if errors := [result for result in results if isinstance(result, Exception)]:
                raise errors[0]
            yield from (results[index % _ranks][index // _ranks] for index in range(len(dealt)))


def _serve() -> None:
    import torch

    scorers: dict[str, Scorer] = {}

    def load(spec: FeatureSpec, options: ScoringOptions | None) -> Scorer:
        if (key := repr((spec, options))) not in scorers:
            scorers[key] = load_feature(spec, options)
        return scorers[key]

    logging.getLogger("fairseq_ext").setLevel(logging.WARNING)
    while (order := _scatter(None)) != _STOP:
        if order == _RELEASE:
            scorers.clear()
            gc.collect()
            torch.cuda.empty_cache()
            _gather(None)
        else:
            spec, options, chunks = order
            _gather(_attempt(partial(load, spec, options), chunks))


def _attempt(scorer: Callable[[], Scorer], chunks: list[Chunk]) -> Scores | InputError:
    """A user's mistake is handed to the first rank, which reports it once."""
    try:
        return list(scorer().score_chunks(chunks)) if chunks else []
    except InputError as error:
        return error


def _join() -> tuple[int, int]:
    import torch
    from torch import distributed

    store, rank, size = next(distributed.rendezvous("env://", timeout=_TO_JOIN))
    # A script may run several commands under one torchrun, whose store outlives each.
    store = distributed.PrefixStore(f"fairseq_ext/{store.add(f'fairseq_ext/{rank}', 1)}", store)
    store.set(str(rank), "here")
    try:
        store.wait([str(other) for other in range(size)], _TO_JOIN)
    except RuntimeError:
        raise InputError(
            "this runs under torchrun, but the other ranks have not run the command",
            "Run it on every rank, or unset TORCHELASTIC_RUN_ID to run it alone",
        ) from None
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=_TO_WAIT
    )
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    for name in _TORCHRUN:  # Or the fairseq-train that `fit` starts would take itself for a rank.
        os.environ.pop(name, None)
    return rank, size


def _scatter(orders: list[Any] | None) -> Any:
    from torch import distributed

    received: list[Any] = [None]
    distributed.scatter_object_list(received, orders)
    return received[0]


def _gather(result: object) -> list[Any]:
    from torch import distributed

    results: list[Any] = [None] * _ranks
    distributed.gather_object(result, None if distributed.get_rank() else results)
    return results
