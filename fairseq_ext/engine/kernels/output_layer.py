"""The output layer on the kernels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_ext.engine.kernels.library import required_kernels
from fairseq_ext.engine.kernels.structures import Wanted, address
from fairseq_ext.engine.kernels.weights import PackedLinear


@dataclass(frozen=True)
class KernelOutputLayer:
    """The output layer on the C kernels, with the methods of `OutputLayer`.

    Only `log_probabilities` ever holds all of a row's logits.
    """

    tiles: list[PackedLinear]

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def words(self) -> int:
        return sum(tile.outputs for tile in self.tiles)

    def __call__(self, states: Tensor, targets: Tensor, nodes: Tensor) -> Tensor:
        nodes, order = nodes.sort()
        starts, targets = torch.searchsorted(nodes, torch.arange(len(states) + 1)), targets[order]
        found = torch.full([len(order)], torch.nan, dtype=torch.float32)
        wanted = Wanted(
            starts=address(starts, len(states) + 1, dtype=torch.int64),
            targets=address(targets, len(order), dtype=torch.int64),
            of_targets=found.data_ptr(),
        )
        self._predict(states, wanted)
        return torch.empty_like(found).index_copy_(0, order, found)

    def log_probabilities(self, states: Tensor) -> Tensor:
        found = torch.empty(len(states), self.words, dtype=torch.float32)
        self._predict(states, Wanted(of_all=found.data_ptr()))
        return found

    def likeliest(self, states: Tensor, count: int, also: Tensor) -> tuple[Tensor, Tensor]:
        found = torch.empty(len(states), count, dtype=torch.float32)
        words = torch.empty(len(states), count, dtype=torch.int64)
        wanted = Wanted(best_count=count, best_words=words.data_ptr(), of_best=found.data_ptr())
        if not also.numel():
            self._predict(states, wanted)
            return found, words
        starts, also = torch.arange(len(states) + 1) * also.shape[1], also.contiguous()
        others = torch.full(also.shape, torch.nan, dtype=torch.float32)
        wanted.starts = address(starts, len(states) + 1, dtype=torch.int64)
        wanted.targets = address(also, len(states), also.shape[1], dtype=torch.int64)
        wanted.of_targets = others.data_ptr()
        self._predict(states, wanted)
        return torch.cat([found, others], 1), torch.cat([words, also], 1)

    def _predict(self, states: Tensor, wanted: Wanted) -> None:
        required_kernels().predict(self.tiles, states.float().contiguous(), wanted)
