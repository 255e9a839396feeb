"""Running named features over lists, a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features import FEATURES
from fairseq_ext.features.base import Feature
from fairseq_ext.features.spec import FeatureSpec, load_feature
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nbest.text import in_chunks
from fairseq_ext.rerank.columns import ScoredList, not_finite
from fairseq_ext.rerank.scorer import Lists, Progress, Scorer, ScoringOptions, no_progress


class LoadedFeatures:
    """With `reuse_scores` nothing is loaded that `score` can have stored with the lists."""

    def __init__(
        self, specs: list[FeatureSpec], scoring: ScoringOptions | None, reuse_scores: bool = False
    ) -> None:
        self.specs = specs
        self._scorers = [
            _StoredColumns(spec)
            if reuse_scores and not FEATURES[spec.kind].belongs_to_lists
            else load_feature(spec, scoring)
            for spec in specs
        ]

    def run(self, lists: Lists, progress: Progress = no_progress) -> Iterator[ScoredList]:
        scorers = [scorer.begin(lists) for scorer in self._scorers]
        size = min((FEATURES[spec.kind].chunk for spec in self.specs), default=Feature.chunk)
        chunks = in_chunks(lists, lambda nbest: len(nbest.hypotheses) or 1, size)
        scored = (item for chunk in chunks for item in self._score(chunk, scorers))
        description = ", ".join(spec.name for spec in self.specs) or "lists"
        return iter(progress(scored, description, len(lists)))

    def _score(self, chunk: list[NBestList], scorers: list[Scorer]) -> list[ScoredList]:
        scored = [ScoredList(nbest, {}) for nbest in chunk]
        blind = [replace(nbest, references=[]) for nbest in chunk] if scorers else []
        for spec, scorer in zip(self.specs, scorers, strict=True):
            if scorer.needs_source and any(n.source is None and n.hypotheses for n in chunk):
                raise InputError(f"the feature {spec} needs the source sentences", "Give --source")
            names = spec.columns
            for item, scores in zip(scored, scorer.score(blind), strict=True):
                columns = np.asarray(scores, dtype=float).reshape(-1, len(names))
                if not np.isfinite(columns).all():
                    raise not_finite(spec.name, item.nbest)
                item.computed.update(zip(names, columns.T, strict=True))
        return scored


@dataclass
class _StoredColumns(Scorer):
    spec: FeatureSpec

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        return [self._stored(nbest) for nbest in lists]

    def _stored(self, nbest: NBestList) -> np.ndarray:
        try:
            return np.array([[h.features[n] for n in self.spec.columns] for h in nbest.hypotheses])
        except KeyError as error:
            raise InputError(
                f"list {nbest.id} has no stored column {error.args[0]}",
                f"Store it with `fairseq-ext score --feature {self.spec} name={self.spec.name}`, "
                "or leave out --reuse-scores",
            ) from None
