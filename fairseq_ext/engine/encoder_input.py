"""What an encoder reads: packed tokens, and the special ones around a pair of sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class PairTemplate:
    """The special tokens around a source and a hypothesis, and the hypothesis's segment."""

    before: list[int]
    between: list[int]
    after: list[int]
    segment: int

    @classmethod
    def of(cls, tokenizer: "PreTrainedTokenizerBase") -> "PairTemplate":
        """Read the template off a pair that a Hugging Face tokenizer lays out."""
        pair = tokenizer("a", "b")
        ids, sides = pair["input_ids"], pair.sequence_ids()
        first, second = ([i for i, side in enumerate(sides) if side == s] for s in (0, 1))
        if not (first and second and second[-1] + 1 < len(ids)):
            raise InputError(
                "the tokenizer does not end a pair of sentences with a special token",
                "Use the tokenizer that belongs to the encoder",
                path=tokenizer.name_or_path,
            )
        segment = pair["token_type_ids"][second[0]] if "token_type_ids" in pair else 0
        return cls(ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :], segment)

    def __len__(self) -> int:
        return len(self.before) + len(self.between) + len(self.after)


@dataclass(frozen=True)
class EncoderInput(TensorBatch):
    """The packed tokens of one pass through the encoder."""

    tokens: Tensor
    positions: Tensor
    segments: Tensor
    packing: Packing

    def split(self, sequences: int) -> list["EncoderInput"]:
        """Into passes of so many plain sequences each."""
        lengths, parts = self.packing.lengths, []
        for first in range(0, len(lengths), sequences):
            packing = Packing.of_sequences(lengths[first : first + sequences])
            span = slice(start := self.packing.starts[first], start + len(packing))
            parts.append(
                EncoderInput(self.tokens[span], self.positions[span], self.segments[span], packing)
            )
        return parts
