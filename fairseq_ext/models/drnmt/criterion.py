"""The criterion `kl_divergence_rereanking`, as fairseq's DrNMT example spells it."""

from fairseq.criterions import register_criterion
from torch import Tensor, nn

from fairseq_ext.training.reranking.criterion import KLRerankingConfig, KLRerankingCriterion
from fairseq_ext.training.task import Log, Sample


# fairseq resumes an optimizer only under the class name that the checkpoint holds.
@register_criterion("kl_divergence_rereanking", dataclass=KLRerankingConfig)
class KLDivergenceRerankingCriterion(KLRerankingCriterion):
    def forward(
        self, model: nn.Module, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        loss, lists, log = super().forward(model, sample, reduce)
        return loss, lists, log | {"nsentences": sum(sample["sizes"])}  # Logged as `bsz`.
