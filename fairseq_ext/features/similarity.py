"""The feature `similarity`."""

from dataclasses import dataclass

import numpy as np

from fairseq_ext.faults.copies import likely_copies
from fairseq_ext.features.base import Feature
from fairseq_ext.features.options import option
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.spec import ModelSpec

_MARGIN = 0.01


@dataclass(frozen=True)
class Similarity(Feature):
    help = "the cosine with the source's embedding"

    prompt: str | None = option("goes before each text, or around it at {text}")

    @property
    def model_spec(self) -> ModelSpec:
        return ModelSpec.parse(self.value, self.prompt)

    def load(self, scoring: ScoringOptions) -> Scorer:
        from fairseq_ext.models.embeddings import EmbeddingScorer

        return EmbeddingScorer(self.model_spec, scoring, demote_copies)


def demote_copies(nbest: NBestList, cosines: np.ndarray) -> np.ndarray:
    """Nothing is more like the source than a copy of it, so copies go to the end of their list."""
    copies = np.array(likely_copies(nbest.texts, nbest.source or ""), bool)
    if not copies.all():
        cosines[copies] = np.minimum(cosines[copies], cosines[~copies].min() - _MARGIN)
    return cosines
