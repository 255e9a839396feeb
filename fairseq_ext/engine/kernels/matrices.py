"""The kernels' products for training: of two dense matrices in int8, and of a sparse one."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ext.engine.kernels import structures
from fairseq_ext.engine.kernels.library import load_kernels, required_kernels
from fairseq_ext.engine.kernels.structures import address

_TIMES, _TRANSPOSED_TIMES, _SAMPLE = range(3)
_STRIP = 64
_MOST_TERMS = 2**31 // (255 * 127)  # Of a sum in 32 bits.


def multiplies_in_int8() -> bool:
    """Whether `product_in_int8` runs here. Plain AVX2 has too few bits for its sums."""
    kernels = load_kernels()
    return bool(kernels and not kernels.build.adds_in_16_bits)


def product_in_int8(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` of float32 matrices that are rounded to int8 for this one call. No gradient."""
    rows, terms = inputs.shape
    if terms > _MOST_TERMS:
        return torch.nn.functional.linear(inputs, weight, bias)
    inputs, weight, outputs = _dense(inputs), _dense(weight), inputs.new_empty(rows, len(weight))
    operands = _matrix(inputs, rows, terms), _matrix(weight, len(weight), terms)
    required_kernels().call("multiply_in_int8", *operands, outputs.data_ptr())
    return outputs if bias is None else outputs.add_(bias)


def suits_sparse_kernels(*widths: int) -> bool:
    """Whether a `SparseMatrix`, and the matrices that it is multiplied with, may be so wide."""
    return all(width % _STRIP == 0 for width in widths) and load_kernels() is not None


class SparseMatrix(NamedTuple):
    """As `Active`, on the kernels. Row r has the entries from `starts[r]` to `starts[r + 1]`."""

    starts: Tensor
    columns: Tensor
    values: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, features: Tensor, most: int) -> "SparseMatrix | None":
        """Return the positive entries of a matrix, or None if there are more than `most`."""
        features, (height, width) = features.detach().contiguous(), features.shape
        _check_width(width)
        starts, columns = (torch.empty(n, dtype=torch.int64) for n in (height + 1, most + width))
        room = cls(starts, columns, features.new_empty(most + width), (height, width))
        dense = address(features, height, width)
        required_kernels().call("find_positive", dense, width, most, room._to_c())
        if (count := int(starts[-1])) > most:
            return None
        return room._replace(columns=columns[:count], values=room.values[:count])

    def times(self, matrix: Tensor) -> Tensor:
        outputs = matrix.new_empty(self.shape[0], matrix.shape[1])
        self._multiply(_TIMES, outputs, matrix)
        return outputs

    def sample(self, left: Tensor, right: Tensor) -> "SparseMatrix":
        sampled = self._replace(values=torch.zeros_like(self.values))
        sampled._multiply(_SAMPLE, left, right)
        return sampled

    def transposed_times(self, matrix: Tensor, *, by_columns: bool = False) -> Tensor:
        height, width = self.shape[1], matrix.shape[1]
        outputs = (
            matrix.new_empty(width, height).T if by_columns else matrix.new_empty(height, width)
        )
        self._multiply(_TRANSPOSED_TIMES, matrix, outputs)
        return outputs

    def _multiply(self, kind: int, by_row: Tensor, by_column: Tensor) -> None:
        (height, features), width = self.shape, by_row.shape[1]
        _check_width(width)
        by_row, by_column = by_row.contiguous(), _dense(by_column)
        dense = _matrix(by_row, height, width), _matrix(by_column, features, width)
        required_kernels().call("multiply_sparse", kind, self._to_c(), *dense)

    def _to_c(self) -> structures.Sparse:
        height, count = self.shape[0], len(self.values)
        starts = address(self.starts, height + 1, dtype=torch.int64)
        columns = address(self.columns, count, dtype=torch.int64)
        return structures.Sparse(height, starts, columns, address(self.values, count))


def _check_width(width: int) -> None:
    if width % _STRIP:
        raise ValueError(f"the kernels expected a multiple of {_STRIP} columns, and got {width}")


def _dense(matrix: Tensor) -> Tensor:
    """Return the matrix if it lies by rows or by columns, and otherwise a copy that does."""
    return matrix if matrix.T.is_contiguous() else matrix.contiguous()


def _matrix(dense: Tensor, rows: int, columns: int) -> structures.Matrix:
    if dense.is_contiguous():
        return structures.Matrix(address(dense, rows, columns), rows, columns, columns, 1)
    return structures.Matrix(address(dense.T, columns, rows), rows, columns, 1, rows)
