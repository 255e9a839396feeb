"""What all our datasets share: they know their items' sizes, and batch every item."""

import numpy as np
from fairseq.data import FairseqDataset

from fairseq_ext.engine.batching import packed_batches


class SizedDataset(FairseqDataset):
    """No item is left out: overlong texts are already cut, and a large one is a batch alone."""

    sizes: np.ndarray  # [items], in tokens
    shuffle: bool
    cut_batches = staticmethod(packed_batches)

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return not self.shuffle  # Otherwise the same items would share a batch in every epoch.

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    size = num_tokens

    def filter_indices_by_size(self, indices: np.ndarray, limit: object) -> tuple[np.ndarray, list]:
        return indices, []

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        """These batches gain nothing from a multiple, for which fairseq drops the last one."""
        return self.cut_batches(indices, self.sizes, max_tokens, max_sentences)
