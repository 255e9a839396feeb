"""The models `ngram_reranker` and `memory_reranker`."""

from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model

from fairseq_ext.errors import check_range
from fairseq_ext.models.ngram.network import MemoryLayout, NgramReranker, NgramSettings
from fairseq_ext.models.ngram.support import FACTS
from fairseq_ext.text.memory.wording import LONGEST_NGRAM
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.model import NetworkModel


@dataclass
class NgramRerankerConfig(FairseqDataclass):
    ngram_order: int = flag(2, "the longest n-gram, in words")
    ngram_buckets: int = flag(2**20, "the number of weights that n-grams are hashed to")


@register_model("ngram_reranker", dataclass=NgramRerankerConfig)
class NgramRerankerModel(NetworkModel):
    @classmethod
    def build_network(cls, cfg: NgramRerankerConfig, stored: Description | None) -> NgramReranker:
        check_range("--ngram-order", cfg.ngram_order, 1)
        check_range("--ngram-buckets", cfg.ngram_buckets, 1, 2**31)
        return NgramReranker(NgramSettings(cfg.ngram_order, cfg.ngram_buckets))


@dataclass
class MemoryRerankerConfig(FairseqDataclass):
    pass


@register_model("memory_reranker", dataclass=MemoryRerankerConfig)
class MemoryRerankerModel(NetworkModel):
    @classmethod
    def build_network(cls, cfg: MemoryRerankerConfig, stored: Description | None) -> NgramReranker:
        return NgramReranker(NgramSettings(LONGEST_NGRAM, len(FACTS)), MemoryLayout)
