"""The criterion `kl_divergence_rereanking`, as fairseq's DrNMT example spells it."""

from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ext.criterions.kl_divergence_reranking import KLRerankingConfig, KLRerankingCriterion


# fairseq resumes an optimizer only under the class name that the checkpoint holds.
@register_criterion("kl_divergence_rereanking", dataclass=KLRerankingConfig)
class KLDivergenceRerankingCriterion(KLRerankingCriterion):
    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        loss, lists, log = super().forward(model, sample, reduce)
        return loss, lists, log | {"nsentences": sum(sample["sizes"])}  # Logged as `bsz`.
