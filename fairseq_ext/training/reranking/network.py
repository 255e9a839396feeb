"""What the training task and the scorer need from any reranking network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from fairseq_ext.engine.tokens import unknown_token_faults
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.training.checkpoint import Description


@dataclass(frozen=True)
class TokenizedList:
    source: Sequence[int]
    hypotheses: Sequence[Sequence[int]]
    truncated: int = 0  # How many of these texts were cut to fit the model.


class ListLayout(ABC):
    """Turns lists into a network's input. It holds no weights, so data workers can have it."""

    needs_source: bool
    gives_log_probabilities = False  # Whether a score is the mean log-probability of a token.
    fingerprint: str  # It changes whenever `tokenize` or `count_tokens` would give another result.

    @abstractmethod
    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]: ...

    @property
    def unknown_id(self) -> int | None:
        """The token for what the vocabulary lacks, if there is one."""
        return None

    def faults(self, items: Sequence[TokenizedList]) -> list[str]:
        """As `Scorer.faults`, for lists that have been tokenized."""
        hypotheses = (ids for item in items for ids in item.hypotheses)
        return unknown_token_faults((item.source for item in items), hypotheses, self.unknown_id)

    @abstractmethod
    def count_tokens(self, item: TokenizedList) -> int:
        """About how many tokens the network computes for this list."""

    @abstractmethod
    def collate(self, items: Sequence[TokenizedList], max_hypotheses: int | None = None) -> Any:
        """A batch for the network, which encodes at most `max_hypotheses` together."""


class RerankerNetwork(nn.Module, ABC):
    """A network whose `description` and state dict are all it takes to build it again."""

    layout: ListLayout

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """A float32 score for each hypothesis of the batch, list after list."""

    @abstractmethod
    def description(self) -> Description:
        """Its `settings`, and the text `files` that it needs."""

    def use_shortlist(self, ids: Tensor) -> None:
        """In training, take a softmax over these token ids alone."""
        raise InputError(
            "--shortlist needs a model that gives probabilities",
            "Use --arch translation_reranker, or leave it out",
        )
