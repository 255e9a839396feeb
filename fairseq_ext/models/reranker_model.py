"""The fairseq face of a reranking network."""

from typing import Any

from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.nn.network import RerankerNetwork


class RerankerModel(BaseFairseqModel):
    def __init__(self, network: RerankerNetwork) -> None:
        super().__init__()
        self.network = network
        self.layout = network.layout

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "RerankerModel":
        if not hasattr(task, "validation_counts"):
            raise InputError(f"--arch {cfg._name} reranks lists", "Use --task nbest_reranking")
        return task.build_described_model(
            cfg._name, lambda stored: cls(cls.build_network(cfg, stored))
        )

    @classmethod
    def build_network(cls, cfg: Any, stored: dict[str, Any] | None) -> RerankerNetwork:
        """`stored` is the description in the checkpoint that training goes on from, if any."""
        raise NotImplementedError

    def description(self) -> dict[str, Any]:
        return self.network.description()

    def forward(self, batch: Any) -> Tensor:
        return self.network(batch)
