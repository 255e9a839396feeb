"""What datasets share whose batches hold no padding."""

from typing import Any

import numpy as np
from fairseq.data import FairseqDataset

from fairseq_ext.nn.packing import batch_by_tokens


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
    ) -> list[list[int]]:
        """Packed batches gain nothing from a multiple, for which fairseq drops the last batch."""
        return batch_by_tokens(indices.tolist(), self.sizes, max_tokens, max_sentences)
