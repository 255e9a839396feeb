"""The DrNMT example's input: `<s> source </s> hypothesis </s>`, with positions that restart."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fairseq_ext.engine.encoder_input import EncoderInput, PairTemplate
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models.drnmt.vocabulary import BOS, EOS, PAD, UNK, Vocabulary
from fairseq_ext.models.encoder.layout import EncoderLayout, EncoderSequence
from fairseq_ext.training.reranking.network import TokenizedList

FIRST_POSITION = PAD + 1


def pair_template(include_src: bool) -> PairTemplate:
    return PairTemplate([BOS], [EOS] if include_src else [], [EOS], segment=int(include_src))


class DrnmtLayout(EncoderLayout):
    def __init__(
        self, vocabulary: Vocabulary, *, include_src: bool, max_positions: int, position_rows: int
    ) -> None:
        super().__init__(
            vocabulary.to_json(),
            pair_template(include_src),
            tree=False,
            max_positions=max_positions,
            first_position=FIRST_POSITION,
        )
        self.vocabulary, self.needs_source = vocabulary, include_src
        self.max_side_tokens = position_rows - FIRST_POSITION - 2  # Less <s> and </s>.

    @property
    def unknown_id(self) -> int:
        return UNK

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        items = []
        for nbest in lists:
            text = nbest.source if self.needs_source else None
            source, *hypotheses = self.vocabulary.encode([text or "", *nbest.texts])
            items.append(self.fit(source, hypotheses))
        return items

    def fit(self, source: Sequence[int], hypotheses: Sequence[Sequence[int]]) -> TokenizedList:
        """Cut nothing that the example can read. Beyond that, the source keeps half the room."""
        spare = self.max_text_tokens - max(map(len, hypotheses), default=0)
        kept = source[: min(max(spare, self.max_text_tokens // 2), self.max_side_tokens)]
        room = min(self.max_text_tokens - len(kept), self.max_side_tokens)
        cut = sum(len(hypothesis) > room for hypothesis in hypotheses) + (len(kept) < len(source))
        return TokenizedList(kept, [hypothesis[:room] for hypothesis in hypotheses], cut)

    def _pack(self, sequences: list[EncoderSequence]) -> EncoderInput:
        """A hypothesis has the positions that it would have right after `<s>`."""
        inputs = super()._pack(sequences)
        skipped = torch.tensor([len(sequence.stem) - 1 for sequence in sequences])
        skipped = skipped.repeat_interleave(torch.from_numpy(inputs.packing.lengths))
        return replace(inputs, positions=inputs.positions - skipped * inputs.segments)
