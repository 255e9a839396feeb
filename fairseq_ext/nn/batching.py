"""Cutting items into batches, and laying rows of token ids side by side."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.errors import InputError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Ids = tuple[int, ...]
Integers = Sequence[int] | np.ndarray


def packed_batches(
    order: Integers, sizes: Integers, max_tokens: int | None, max_items: int | None = None
) -> list[np.ndarray]:
    """Cut `order` into batches by their sum of sizes. An oversized item is a batch of its own.

    They are views of `order`: millions of Python numbers would fill every rank's memory.
    """
    order = np.asarray(order, dtype=np.int64)
    totals = np.cumsum(np.asarray(sizes)[order], dtype=np.int64)
    batches, start = [], 0
    while start < len(order):
        end = start + (max_items or len(order))
        if max_tokens:
            limit = max_tokens + (totals[start - 1] if start else 0)
            end = min(end, max(start + 1, int(totals.searchsorted(limit, "right"))))
        batches.append(order[start:end])
        start = end
    return batches


def padded_batches(
    order: Integers, sizes: Integers, max_tokens: int | None, max_items: int | None = None
) -> list[np.ndarray]:
    """As `packed_batches`, but padding counts too. `order` must go from large to small."""
    order = np.asarray(order, dtype=np.int64)
    batches, start = [], 0
    while start < len(order):
        fitting = max_tokens // sizes[order[start]] if max_tokens else len(order)
        end = start + max(1, min(fitting, max_items or fitting))
        batches.append(order[start:end])
        start = end
    return batches


def score_in_batches(
    score: Callable[[list[Item]], Iterable[np.ndarray]],
    items: Sequence[Item],
    sizes: Integers,
    max_tokens: int,
    *,
    order: Integers | None = None,
) -> list[np.ndarray]:
    """The array that `score` gives for each item of a batch, in the order of all the items.

    Batches are packed in the given `order`. Without one they are padded, and the largest go first.
    """
    if order is None:
        batches = padded_batches(largest_first(sizes), sizes, max_tokens)
    else:
        batches = packed_batches(order, sizes, max_tokens)
    results = [np.zeros(0)] * len(items)
    for batch in batches:
        for index, values in zip(batch, score([items[i] for i in batch]), strict=True):
            if not np.isfinite(values).all():
                raise InputError(
                    "the model gave a score that is not a finite number",
                    "Try --precision fp32; if that fails too, its training diverged",
                )
            results[index] = values
    return results


def largest_first(sizes: Integers) -> np.ndarray:
    return np.argsort(np.negative(sizes), kind="stable")


def padded(rows: Sequence[Integers], value: int = 0) -> Tensor:
    """[rows, longest]"""
    table = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return torch.from_numpy(table)


def padded_with_mask(
    rows: Sequence[Ids], value: int, device: torch.device, *, left: bool = False
) -> tuple[Tensor, Tensor]:
    """[rows, longest] of ids, and the same of whether each is a token."""
    ids = padded([row[::-1] for row in rows] if left else rows, value).to(device)
    is_token = padded([[1] * len(row) for row in rows]).bool().to(device)
    return (ids.flip(1), is_token.flip(1)) if left else (ids, is_token)


def truncate(
    rows: Sequence[Sequence[int]], limit: int, name: str | None, *, keep: int = 1
) -> list[Ids]:
    """Cut long rows before their last `keep` ids, which end the sentence.

    With the model's `name`, a warning counts them.
    """
    if name and (count := sum(len(row) > limit for row in rows)):
        logger.warning(f"{count:,} texts are longer than the {limit:,} tokens that {name} reads.")
    return [
        (*row[: limit - keep], *row[len(row) - keep :]) if len(row) > limit else tuple(row)
        for row in rows
    ]
