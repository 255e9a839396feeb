"""What datasets share whose batches hold no padding."""

from typing import Any

import numpy as np
from fairseq.data import FairseqDataset


class PackedDataset(FairseqDataset):
    """No item is left out: overlong texts are already cut, and a large one is a batch alone."""

    sizes: np.ndarray  # [items], in tokens

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    size = num_tokens

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[Any, list[int]]:
        return indices, []

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        """Packed batches gain nothing from a multiple, for which fairseq drops the last batch.

        They are views of `indices`: millions of Python numbers would fill every rank's memory.
        """
        totals = np.cumsum(self.sizes[indices], dtype=np.int64)
        batches, start = [], 0
        while start < len(indices):
            end = start + (max_sentences or len(indices))
            if max_tokens:
                limit = max_tokens + (totals[start - 1] if start else 0)
                end = min(end, max(start + 1, int(totals.searchsorted(limit, "right"))))
            batches.append(indices[start:end])
            start = end
        return batches
