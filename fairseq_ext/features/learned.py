"""The feature `qe`, and `mbr` with a learned metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature, Options
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.learned_metrics import open_metric_model
from fairseq_ext.tuning.metrics.learned import Triple

if TYPE_CHECKING:
    from fairseq_ext.models.learned_metrics.base import MetricModel


@dataclass
class QualityEstimate(Scorer):
    model: "MetricModel"
    needs_source = True

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return self.model.faults(sample)

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        triples = [Triple(nbest.source or "", text) for nbest in lists for text in nbest.texts]
        ends = np.cumsum([len(nbest.hypotheses) for nbest in lists])
        return np.split(self.model.score(triples), ends[:-1])


@dataclass
class LearnedMbr(QualityEstimate):
    aggregate: bool = False
    most_hypotheses: int = 0  # That exact MBR takes.

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        filled = [nbest for nbest in lists if nbest.hypotheses]
        for nbest in () if self.aggregate else filled:
            if (size := len(set(nbest.texts))) > self.most_hypotheses:
                raise InputError(
                    f"list {nbest.id} has {size:,} distinct hypotheses, and exact MBR takes "
                    f"{self.most_hypotheses:,}",
                    "Add aggregate=yes, or keep the best by qe= first",
                )
        rows = iter(self.model.expected_scores(filled, aggregate=self.aggregate) if filled else ())
        return [next(rows) if nbest.hypotheses else np.zeros(0) for nbest in lists]


def load_learned_mbr(
    utility: str, name: str, scoring: ScoringOptions, *, aggregate: bool, most: int
) -> Scorer:
    model = open_metric_model(name, scoring, utility)
    if not model.reads_references:
        raise InputError(
            "this model reads no reference, so MBR cannot use it", "Give it as qe=", path=name
        )
    if aggregate and not model.can_aggregate:
        cause = "this model encodes its texts together, so there are no embeddings to aggregate"
        raise InputError(cause, "Leave aggregate=yes out", path=name)
    return LearnedMbr(model, aggregate, most)


def _load(name: str, options: Options, scoring: ScoringOptions) -> Scorer:
    model = open_metric_model(name, scoring)
    if model.needs_references:
        remedy = "Give it as `mbr=comet model=MODEL`, or a reference-free model such as CometKiwi"
        raise InputError(
            "this model needs a reference, which a feature never sees", remedy, path=name
        )
    return QualityEstimate(model)


QE = Feature(
    "MODEL",
    "the score of a reference-free COMET model, or minus MetricX's",
    _load,
    chunk=1024,
    metric=lambda name: "comet",  # One learned metric stands for all.
)
