"""The feature `similarity`."""

from dataclasses import dataclass
from itertools import compress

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

    def update_shortened(self, name: str, whole: NBestList, short: NBestList) -> bool:
        """Mend the values of copies, which alone depend on the list. A lost cosine counts as 1."""
        were_copies = set(compress(whole.texts, likely_copies(whole.texts, whole.source or "")))
        cosines = [1.0 if h.text in were_copies else h.features[name] for h in short.hypotheses]
        values = demote_copies(short, np.array(cosines)).tolist()
        for hypothesis, value in zip(short.hypotheses, values, strict=True):
            hypothesis.features[name] = value
        return True

    def load(self, scoring: ScoringOptions) -> Scorer:
        from fairseq_ext.models.embeddings import EmbeddingScorer

        return EmbeddingScorer(self.model_spec, scoring, demote_copies)


def demote_copies(nbest: NBestList, cosines: np.ndarray) -> np.ndarray:
    """Nothing is more like the source than a copy of it, so copies go to the end of their list."""
    copies = np.array(likely_copies(nbest.texts, nbest.source or ""), bool)
    if not copies.all():
        cosines[copies] = np.minimum(cosines[copies], cosines[~copies].min() - _MARGIN)
    return cosines
