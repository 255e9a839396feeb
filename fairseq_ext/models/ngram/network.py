"""A linear model over a hypothesis's hashed n-grams, or over what a memory says of them."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from fairseq_ext.engine.batching import joined
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.lists.matches import attached_examples
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models.ngram.support import Support
from fairseq_ext.models.storage.reranker import StoredReranker
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.reranking.network import ListLayout, RerankerNetwork, TokenizedList

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces: a character is a word.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
# Punctuation is listed, because \w would cut Indic words at their vowel signs.
_PUNCTUATION = "!-/:-@\\[-`{-~¡«»¿،؛؟।॥\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f"
_WORD = re.compile(f"[^\\s{_UNSPACED}{_PUNCTUATION}]+|\\S")


@dataclass(frozen=True)
class NgramSettings:
    order: int = 2
    buckets: int = 2**20


@dataclass(frozen=True)
class NgramBatch(TensorBatch):
    ngrams: Tensor  # [n-grams], their buckets
    owners: Tensor  # [n-grams], their hypotheses
    hypotheses: int


class NgramLayout(ListLayout):
    needs_source = False

    def __init__(self, settings: NgramSettings) -> None:
        self.settings, self.fingerprint = settings, repr(settings)

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        return [TokenizedList((), [self.buckets(text) for text in nbest.texts]) for nbest in lists]

    def buckets(self, text: str) -> list[int]:
        """Return the hash bucket of each of a text's n-grams.

        Stored models depend on this function: a change needs a new format version.
        """
        words = ["<s>", *_WORD.findall(text), "</s>"]
        return [
            zlib.crc32(" ".join(words[start : start + n]).encode(errors="replace"))
            % self.settings.buckets
            for n in range(1, self.settings.order + 1)
            for start in range(len(words) - n + 1)
        ]

    def count_tokens(self, item: TokenizedList) -> int:
        return sum(map(len, item.hypotheses)) // self.settings.order

    def collate(
        self, items: Sequence[TokenizedList], max_hypotheses: int | None = None
    ) -> NgramBatch:
        hypotheses = [ngrams for item in items for ngrams in item.hypotheses]
        owners = torch.repeat_interleave(torch.tensor([len(ngrams) for ngrams in hypotheses]))
        return NgramBatch(torch.from_numpy(joined(hypotheses)), owners, len(hypotheses))


class MemoryLayout(NgramLayout):
    """The layout of `memory_reranker`, which counts the facts of `Support` in place of n-grams."""

    def __init__(self, settings: NgramSettings) -> None:
        self.settings, self.fingerprint = settings, "memory"

    def tokenize(self, lists: Sequence[NBestList]) -> list[TokenizedList]:
        items = []
        for nbest in lists:
            support = Support(attached_examples(nbest))
            items.append(TokenizedList((), [support.facts(text) for text in nbest.texts]))
        return items


class NgramReranker(RerankerNetwork):
    def __init__(self, settings: NgramSettings, layout: type[NgramLayout] = NgramLayout) -> None:
        super().__init__()
        self.settings = settings
        self.layout = layout(settings)
        self.weight = nn.Parameter(torch.zeros(settings.buckets))

    def description(self) -> Description:
        return {"settings": asdict(self.settings), "files": {}}

    def forward(self, batch: NgramBatch) -> Tensor:
        batch = batch.to(self.weight.device)
        weights = self.weight.float().index_select(0, batch.ngrams)
        return weights.new_zeros(batch.hypotheses).index_add(0, batch.owners, weights)


class StoredNgram(StoredReranker):
    def build(self, description: Description) -> NgramReranker:
        layout = MemoryLayout if description["kind"] == "memory_reranker" else NgramLayout
        return NgramReranker(NgramSettings(**description["settings"]), layout)
