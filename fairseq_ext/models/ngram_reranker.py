"""The model `ngram_reranker`."""

from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model

from fairseq_ext.errors import check_range
from fairseq_ext.models.reranker_model import RerankerModel
from fairseq_ext.nn.ngram_reranker import NgramReranker, NgramSettings


@dataclass
class NgramRerankerConfig(FairseqDataclass):
    ngram_order: int = field(default=2, metadata={"help": "the longest n-gram, in words"})
    ngram_buckets: int = field(
        default=2**20, metadata={"help": "the number of weights that n-grams are hashed to"}
    )


@register_model("ngram_reranker", dataclass=NgramRerankerConfig)
class NgramRerankerModel(RerankerModel):
    @classmethod
    def build_network(
        cls, cfg: NgramRerankerConfig, stored: dict[str, Any] | None
    ) -> NgramReranker:
        check_range("--ngram-order", cfg.ngram_order, 1)
        check_range("--ngram-buckets", cfg.ngram_buckets, 1, 2**31)
        return NgramReranker(NgramSettings(cfg.ngram_order, cfg.ngram_buckets))
