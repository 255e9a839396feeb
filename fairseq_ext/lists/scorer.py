"""What scores lists, and the settings for running a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fairseq_ext.lists.nbest import NBestList

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")

# Wraps an iterable to show how far it is: (items, description, total) -> the same items.
Progress = Callable[[Iterable[Any], str, int], Iterable[Any]]


def no_progress(items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    return items


class Lists(Protocol):
    """Lists that can be counted and read more than once, from memory or from disk."""

    def __iter__(self) -> Iterator[NBestList]: ...

    def __len__(self) -> int: ...


class Scorer(ABC):
    """A loaded feature. It never sees a reference."""

    needs_source = False
    reads_whole_list = False  # Whether its model lets a list's hypotheses see each other.
    workers = 1  # How many processes prepare its chunks.

    @abstractmethod
    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        """Return an array for each list, with a row for each hypothesis. Higher is better."""

    def score_chunks(self, chunks: Iterable[Sequence[NBestList]]) -> Iterator[list[np.ndarray]]:
        """Yield the scores of each chunk in turn, perhaps reading ahead to keep a device busy."""
        return map(self.score, chunks)

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        """Return warnings that say why the scores for lists like these would mislead."""
        return []

    def begin(self, lists: Lists) -> "Scorer":
        """Return the scorer for one pass over these lists, which come in order, a few at once."""
        return self


@dataclass(frozen=True)
class ScoringOptions:
    """Where and how exactly models run. `device="auto"` takes a GPU if there is one.

    A text that a model cannot read whole is refused, unless `cut_long_texts` is set.
    """

    device: str = "auto"
    precision: str = "auto"
    fused: bool = True
    cut_long_texts: bool = False
