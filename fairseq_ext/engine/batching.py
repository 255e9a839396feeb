"""Cutting items into batches, and laying rows of token ids side by side."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.transfer import on_device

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
    """Cut items into batches whose padding counts too. `order` must go from large to small."""
    order = np.asarray(order, dtype=np.int64)
    batches, start = [], 0
    while start < len(order):
        fitting = max_tokens // sizes[order[start]] if max_tokens else len(order)
        end = start + max(1, min(fitting, max_items or fitting))
        batches.append(order[start:end])
        start = end
    return batches


def largest_first(sizes: Integers) -> np.ndarray:
    return np.argsort(np.negative(sizes), kind="stable")


def joined(rows: Iterable[Iterable[int]]) -> np.ndarray:
    """Lay rows of ids end to end in one array."""
    return np.fromiter(chain.from_iterable(rows), dtype=np.int64)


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
    ids = on_device(padded([row[::-1] for row in rows] if left else rows, value), device)
    is_token = on_device(padded([[1] * len(row) for row in rows]).bool(), device)
    return (ids.flip(1), is_token.flip(1)) if left else (ids, is_token)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
