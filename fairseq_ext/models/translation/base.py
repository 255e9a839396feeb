"""A translation model that runs on the engine if it can, and otherwise on its stock layers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.encoder_decoder import PACKED_TREE_NODES, packed_batch_tokens
from fairseq_ext.engine.ensemble import EngineModel
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree, text_trees
from fairseq_ext.engine.trees.packed import PackedTrees
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees, padded_batch_tokens
from fairseq_ext.engine.trees.probing import agree, passes
from fairseq_ext.lists.nbest import Hypothesis
from fairseq_ext.models.search import Search
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import TranslationReader

logger = logging.getLogger(__name__)


class TranslationNetwork(nn.Module, ABC):
    """A translation model as a `TreeModel`, which scores hypotheses as prefix trees.

    In training, its softmax runs over the ids in `shortlist`, if it has one.
    """

    def __init__(self, model: nn.Module, words: int) -> None:
        super().__init__()
        self.model, self.words = model, words
        self.shortlist: Tensor | None = None
        # Only for scoring and the search: the view that has the slots, and the model that runs.
        self._view: EngineModel | None = None
        self.engine: EngineModel | None = None

    @property
    @abstractmethod
    def has_table(self) -> bool:
        """Whether the engine has a table for the model's architecture."""

    @abstractmethod
    def view(self, shortlist: Tensor | None = None) -> EngineModel:
        """Return the engine's layers over the stock model's weights."""

    @abstractmethod
    def run_stock(self, each: PaddedPass) -> Tensor:
        """Return the log-probability of each text of the pass, from the stock layers."""

    @abstractmethod
    def rules(self, reader: TranslationReader) -> WritingRules:
        """Return what the model asks of our search."""

    @abstractmethod
    def decode_stock(
        self, reader: Any, search: Search, inputs: list[Ids], length: int, seed: int
    ) -> list[list[Hypothesis]]:
        """Return a list for each input, from the search of the model's own library."""

    def stock_slots(self) -> list[Slot]:
        """Return the stock layers that may take a lower precision."""
        return []

    @property
    def packs_any_text(self) -> bool:
        return self.is_packed

    def can_pack(self, trees: Sequence[TextTree]) -> bool:
        return self.is_packed

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def batch_tokens(self) -> int:
        if self.is_packed:
            return packed_batch_tokens(self.device)
        return padded_batch_tokens(self.device, self.words)

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return PACKED_TREE_NODES if self.is_packed else 0

    def lay_out(self, trees: Sequence[TextTree]) -> PackedTrees | PaddedTrees:
        if not self.can_pack(trees):
            return self._padded(trees)
        return self.engine.lay_out(trees) if self.engine else PackedTrees.of(trees)

    def log_probabilities(self, batch: PackedTrees | PaddedTrees) -> Tensor:
        if isinstance(batch, PaddedTrees):
            return batch.log_probabilities(self.run_stock, self.device)
        if self.engine:
            return self.engine.log_probabilities(batch)
        if self.shortlist is not None:
            self.shortlist = on_device(self.shortlist, self.device)
        return self.view(self.shortlist if self.model.training else None).log_probabilities(batch)

    def scoring_slots(self) -> list[Slot]:
        if not self.is_packed:
            return self.stock_slots()
        self.engine = self._view = self.view()
        return self._view.scoring_slots()

    def choose_backend(self) -> None:
        """Switch to the C kernels, if they can run the model in its present precision."""
        self.engine = self._view and (self._view.on_kernels() or self._view)

    @cached_property
    def is_packed(self) -> bool:
        """Whether the engine runs the model. It must first reproduce the stock model's numbers."""
        if not self.has_table:
            return False
        texts = [((4, *[5, 6] * 8, 7), 1), ((4, 7, 5, 6), 1)]
        trees = [
            *text_trees(texts, PACKED_TREE_NODES, (5, 6, 7, 4)),
            *text_trees(texts[1:], 0, (6, 4)),
        ]

        def test() -> bool:
            found = self.log_probabilities(PackedTrees.of(trees))
            expected = self.log_probabilities(self._padded(trees))
            dtype = next(self.model.parameters()).dtype  # It sets the tolerance.
            return agree(found, expected.to(dtype))

        if passes(self.model, test):
            return True
        logger.warning("This model differs from its family's usual layers, so it runs more slowly.")
        return False

    def _padded(self, trees: Sequence[TextTree]) -> PaddedTrees:
        max_tokens = padded_batch_tokens(self.device, self.words)
        return PaddedTrees.of(trees, max_tokens, as_trees=False)
