"""Where the documents lie in rows of packed text."""

from dataclasses import dataclass

from torch import Tensor

from fairseq_ext.engine.transfer import TensorBatch


@dataclass(frozen=True)
class Documents(TensorBatch):
    positions: Tensor  # [rows, length], from 0 again at each document
    count: int
    longest: int

    @classmethod
    def of(cls, positions: Tensor) -> "Documents":
        return cls(positions, int((positions == 0).sum()), int(positions.max()) + 1)

    @property
    def slots(self) -> tuple[Tensor, Tensor]:
        """The index of the packed tokens in the rows that `apart` gives."""
        numbers = (self.positions.flatten() == 0).cumsum(0).view_as(self.positions) - 1
        return numbers, self.positions

    def apart(self, values: Tensor) -> Tensor:
        """[rows, length] -> [count, longest]: a padded row for each document."""
        return values.new_zeros(self.count, self.longest).index_put_(self.slots, values)
