"""Sentence similarity, without its blind spot."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fairseq_ext.features.base import Feature, Options
from fairseq_ext.features.guards import is_copy
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.parallel import copies_of

_MARGIN = 0.01


class Similarity(Scorer):
    """Nothing is more like the source than a copy of it, so copies go to the end of their list."""

    needs_source = True

    def __init__(self, cosines: Scorer) -> None:
        self.cosines, self.workers = cosines, cosines.workers

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return self.cosines.faults(sample)

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        return self._demote_copies(lists, self.cosines.score(lists))

    def score_chunks(self, chunks: Iterable[Sequence[NBestList]]) -> Iterator[list[np.ndarray]]:
        own, passed_on = copies_of(chunks, 2)
        return map(self._demote_copies, own, self.cosines.score_chunks(passed_on))

    @staticmethod
    def _demote_copies(lists: Sequence[NBestList], scores: list[np.ndarray]) -> list[np.ndarray]:
        for nbest, cosines in zip(lists, scores, strict=True):
            copies = np.array([is_copy(text, nbest.source or "") for text in nbest.texts], bool)
            if not copies.all():
                cosines[copies] = np.minimum(cosines[copies], cosines[~copies].min() - _MARGIN)
        return scores


def _load(name: str, options: Options, scoring: ScoringOptions) -> Scorer:
    from fairseq_ext.features.similarity.embeddings import EmbeddingScorer

    return Similarity(EmbeddingScorer(name, scoring, prompt=options.get("prompt", "")))


SIMILARITY = Feature(
    "MODEL", "the cosine with the source's embedding", _load, {"prompt": "goes before each text"}
)
