"""A feed-forward block that computes with only the features that its ReLU lets through.

In a trained T5 those are about 4% (Li et al., ICLR 2023). Of the block's six matrix products,
forward and backward, only the first is then dense. The result is the same.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.engine.kernels.matrices import SparseMatrix, suits_sparse_kernels

MAX_DENSITY = 0.125  # Beyond this, dense products are faster.


class Active(NamedTuple):
    """The entries of a matrix that are not 0, row after row."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, features: Tensor) -> "Active | None":
        """The positive entries of a float32 matrix on the CPU, or None if there are too many."""
        flat = features.detach().flatten()
        is_positive = flat.numpy() > 0  # numpy finds them in half of torch's time.
        if np.count_nonzero(is_positive) > MAX_DENSITY * len(flat):
            return None
        places, (height, width) = torch.from_numpy(np.flatnonzero(is_positive)), features.shape
        rows = places // width
        return cls(rows, places - rows * width, flat.index_select(0, places), (height, width))

    @property
    def starts(self) -> Tensor:
        return torch.searchsorted(self.rows, torch.arange(self.shape[0]))

    def times(self, matrix: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns,
            matrix.contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
        )

    def sample(self, left: Tensor, right: Tensor) -> "Active":
        """`left @ right.T`, at the same places."""
        dots = torch.ops.aten._embedding_bag_per_sample_weights_backward
        values = dots(
            left.contiguous(), right.contiguous(), self.columns, self.starts, self.rows, 0
        )
        return self._replace(values=values)

    def transposed_times(self, matrix: Tensor, *, by_columns: bool = False) -> Tensor:
        """`self.T @ matrix`. Only the kernels gain from storing it `by_columns`."""
        columns, order = self.columns.sort(stable=True)
        return Active(columns, self.rows[order], self.values[order], self.shape[::-1]).times(matrix)


def find_active(features: Tensor, width: int) -> Active | SparseMatrix | None:
    """Return the positive features of a block of this `width`, or None if there are too many."""
    if suits_sparse_kernels(features.shape[1], width):
        return SparseMatrix.of(features, int(MAX_DENSITY * features.numel()))
    return Active.of(features)


def contract_active(
    states: Tensor, active: Active | SparseMatrix, expand: Any, contract: Any
) -> Tensor:
    """`contract(relu(expand(states)))`, given the active features."""
    outputs = _Block.apply(states, expand.weight, expand.bias, contract.weight, active)
    return outputs if contract.bias is None else outputs + contract.bias


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, expand: Tensor, *rest: Any) -> Tensor:
        _, contract, ctx.active = rest
        by_feature = contract.detach().T
        if isinstance(ctx.active, Active):  # The kernels read it either way.
            by_feature = by_feature.contiguous()
        ctx.save_for_backward(states, expand, by_feature)
        return ctx.active.times(by_feature)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, expand, by_feature = (tensor.detach() for tensor in ctx.saved_tensors)
        for_states, for_expand, for_bias, for_contract, _ = ctx.needs_input_grad
        slopes = ctx.active.sample(gradient, by_feature)
        return (
            slopes.times(expand) if for_states else None,
            slopes.transposed_times(states) if for_expand else None,
            slopes.columns.bincount(slopes.values, len(expand)).float() if for_bias else None,
            ctx.active.transposed_times(gradient, by_columns=True).T if for_contract else None,
            None,
        )
