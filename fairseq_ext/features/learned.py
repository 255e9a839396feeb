"""The feature `qe`, and the scorer of `mbr` with a learned metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.learned_metrics import open_metric_model
from fairseq_ext.tuning.metrics.learned import Triple

if TYPE_CHECKING:
    from fairseq_ext.models.learned_metrics.base import MetricModel

MAX_EXACT_HYPOTHESES = 2_000


@dataclass
class _Estimator(Scorer):
    model: "MetricModel"
    needs_source = True

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return self.model.faults(sample)

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        triples = [Triple(nbest.source or "", text) for nbest in lists for text in nbest.texts]
        ends = np.cumsum([len(nbest.hypotheses) for nbest in lists])
        return np.split(self.model.score(triples), ends[:-1])


class QualityEstimate(Feature):
    help, chunk = "the score of a reference-free COMET model, or minus MetricX's", 1024
    scores_each_alone = True
    metric_name = "comet"  # Learned metrics share their faults, so one stands for all.

    def load(self, scoring: ScoringOptions) -> Scorer:
        model = open_metric_model(self.value, scoring)
        if model.needs_references:
            cause = "this model needs a reference, which a feature never sees"
            remedy = (
                "Give it as `mbr=comet model=MODEL`, or a reference-free model such as CometKiwi"
            )
            raise InputError(cause, remedy, path=self.value)
        return _Estimator(model)


@dataclass
class LearnedMbr(_Estimator):
    aggregate: bool

    def __post_init__(self) -> None:
        if not self.model.reads_references:
            cause = "this model reads no reference, so MBR cannot use it"
            raise InputError(cause, "Give it as qe=", path=self.model.name)
        if self.aggregate and not self.model.can_aggregate:
            cause = "this model encodes its texts together, so there are no embeddings to aggregate"
            raise InputError(cause, "Leave aggregate=yes out", path=self.model.name)

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        filled = [nbest for nbest in lists if nbest.hypotheses]
        if not self.aggregate:
            check_exact_size(filled)
        rows = iter(self.model.expected_scores(filled, aggregate=self.aggregate) if filled else ())
        return [next(rows) if nbest.hypotheses else np.zeros(0) for nbest in lists]


def check_exact_size(lists: Sequence[NBestList]) -> None:
    for nbest in lists:
        if (size := len(set(nbest.texts))) > MAX_EXACT_HYPOTHESES:
            raise InputError(
                f"list {nbest.id} has {size:,} distinct hypotheses, and exact MBR takes "
                f"{MAX_EXACT_HYPOTHESES:,}",
                "Add aggregate=yes, or keep the best by another feature first",
            )
