"""The numbers that weights apply to: built in, stored in the lists, or computed by features."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Protocol

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nbest.numbers import check_count, read_numbers
from fairseq_ext.nbest.shard import Shard
from fairseq_ext.rerank.features.spec import (
    CHUNK_HYPOTHESES,
    DECODER_RANK,
    DECODER_SCORE,
    KINDS,
    LENGTH,
    FeatureSpec,
)
from fairseq_ext.rerank.scorer import Scorer
from fairseq_ext.rerank.words import split_words

# Wraps an iterable to show how far it is: (items, description, total) -> the same items.
Progress = Callable[[Iterable[Any], str, int], Iterable[Any]]


def no_progress(items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    return items


class Lists(Protocol):
    """Lists that can be counted and read more than once, from memory or from disk."""

    def __iter__(self) -> Iterator[NBestList]: ...

    def __len__(self) -> int: ...


@dataclass
class ScoredList:
    nbest: NBestList
    computed: dict[str, np.ndarray]

    def column(self, name: str) -> np.ndarray:
        hypotheses = self.nbest.hypotheses
        if name in self.computed:
            return self.computed[name]
        if name == LENGTH:
            return np.array([len(split_words(h.text)) for h in hypotheses], dtype=float)
        if name == DECODER_RANK:
            return -np.log1p(np.arange(len(hypotheses)))
        if name != DECODER_SCORE:
            return np.array([h.features.get(name, 0.0) for h in hypotheses])  # Sparse: absent is 0.
        if any(h.score is None for h in hypotheses):
            raise InputError(
                f"list {self.nbest.id} has no decoder scores, but the tuning lists have them",
                "Tune and rerank on lists of one kind",
            )
        return np.array([h.score for h in hypotheses])

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """[hypotheses, columns]"""
        matrix = np.empty((len(self.nbest.hypotheses), len(names)))
        for index, name in enumerate(names):
            matrix[:, index] = self.column(name)
        if not np.isfinite(matrix).all():
            raise _not_finite(names[int(np.isfinite(matrix).all(0).argmin())], self.nbest)
        return matrix

    def pick(self, weights: Mapping[str, float]) -> int:
        """The index of the best weighted sum, the earlier on a tie."""
        return int(weighted_sums(self.matrix(list(weights)), weights.values()).argmax())


def weighted_sums(matrix: np.ndarray, weights: Iterable[float]) -> np.ndarray:
    # A matrix product may round equal rows differently, which would break ties at random.
    sums = np.zeros(len(matrix))
    for column, weight in zip(matrix.T, weights, strict=True):
        sums += weight * column
    return sums


def compute_columns(
    lists: Lists,
    features: Sequence[tuple[FeatureSpec, Scorer | None]],
    progress: Progress = no_progress,
) -> Iterator[ScoredList]:
    """Run named features over the lists, a chunk at a time. A `column=FILE` has no scorer."""
    scorers = [(spec, scorer or _ColumnFile(spec.value, lists)) for spec, scorer in features]
    size = min((KINDS[spec.kind].chunk for spec, _ in features), default=CHUNK_HYPOTHESES)
    scored = (item for chunk in _chunks(lists, size) for item in _score_chunk(chunk, scorers))
    description = ", ".join(spec.name for spec, _ in features) or "lists"
    return iter(progress(scored, description, len(lists)))


def _score_chunk(
    chunk: list[NBestList], scorers: Sequence[tuple[FeatureSpec, Scorer]]
) -> list[ScoredList]:
    scored = [ScoredList(nbest, {}) for nbest in chunk]
    blind = [replace(nbest, references=[]) for nbest in chunk] if scorers else []
    for spec, scorer in scorers:
        if scorer.needs_source and any(n.source is None and n.hypotheses for n in chunk):
            raise InputError(f"the feature {spec} needs the source sentences", "Give --source")
        names = spec.columns
        for item, scores in zip(scored, scorer.score(blind), strict=True):
            columns = np.asarray(scores, dtype=float).reshape(-1, len(names))
            if not np.isfinite(columns).all():
                raise _not_finite(spec.name, item.nbest)
            item.computed.update(zip(names, columns.T, strict=True))
    return scored


def _not_finite(name: str, nbest: NBestList) -> InputError:
    return InputError(
        f"{name} is NaN or infinite for a hypothesis of list {nbest.id}",
        "If it comes from a model, try --precision fp32 or another checkpoint",
    )


def _chunks(lists: Iterable[NBestList], hypotheses: int) -> Iterator[list[NBestList]]:
    chunk, size = [], 0
    for nbest in lists:
        chunk.append(nbest)
        size += len(nbest.hypotheses) or 1
        if size >= hypotheses:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class StoredColumns:
    """Stands in for a feature whose columns the lists hold already."""

    needs_source = False

    def __init__(self, spec: FeatureSpec) -> None:
        self._spec = spec

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        return [self._stored(nbest) for nbest in lists]

    def _stored(self, nbest: NBestList) -> np.ndarray:
        try:
            return np.array([[h.features[n] for n in self._spec.columns] for h in nbest.hypotheses])
        except KeyError as error:
            raise InputError(
                f"list {nbest.id} has no stored column {error.args[0]}",
                f"Store it with `fairseq-ext score --feature {self._spec} name={self._spec.name}`, "
                "or leave out --reuse-scores",
            ) from None


class _ColumnFile:
    """Hands out a file's numbers in order, for one pass over the lists."""

    needs_source = False

    def __init__(self, path: str, lists: Lists) -> None:
        whole, start = (lists.whole, lists.start) if isinstance(lists, Shard) else (lists, 0)
        numbers = read_numbers(path)
        check_count(path, len(numbers), sum(len(nbest.hypotheses) for nbest in whole))
        self._rest = numbers[sum(len(nbest.hypotheses) for nbest in islice(whole, start)) :]

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        *columns, self._rest = np.split(self._rest, np.cumsum([len(n.hypotheses) for n in lists]))
        return columns
