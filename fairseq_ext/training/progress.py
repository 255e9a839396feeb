"""The progress of preparing a split."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(
    items: Iterable[Item], description: str, unit: str, total: int | None = None
) -> Iterable[Item]:
    """In a job's log it is written once a minute, and not ten times a second."""
    seconds = 0.1 if sys.stderr.isatty() else 60
    return tqdm(items, description, total, unit=f" {unit}", mininterval=seconds, miniters=1)
