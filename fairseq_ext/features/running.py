"""Running named features over lists, a chunk at a time."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features import FEATURES
from fairseq_ext.features.base import Feature
from fairseq_ext.features.ranks import spread
from fairseq_ext.features.spec import FeatureSpec, load_feature
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Lists, Progress, Scorer, ScoringOptions, no_progress
from fairseq_ext.lists.text import in_chunks
from fairseq_ext.parallel import copies_of
from fairseq_ext.tuning.columns import ScoredList, not_finite

logger = logging.getLogger(__name__)

_SAMPLE_LISTS, _SAMPLE_HYPOTHESES = 200, 4


class LoadedFeatures:
    """With `reuse_scores` nothing is loaded that `score` can have stored with the lists."""

    def __init__(
        self, specs: list[FeatureSpec], scoring: ScoringOptions | None, reuse_scores: bool = False
    ) -> None:
        self.specs = specs
        self._scorers: list[Scorer] = []
        self._warned: set[str] = set()
        for spec in specs:
            if FEATURES[spec.kind].belongs_to_lists:
                self._scorers.append(load_feature(spec, scoring))
            elif reuse_scores:
                self._scorers.append(_StoredColumns(spec))
            else:
                self._scorers.append(spread(load_feature(spec, scoring), spec, scoring))

    def run(self, lists: Lists, progress: Progress = no_progress) -> Iterator[ScoredList]:
        description = ", ".join(spec.name for spec in self.specs) or "lists"
        return iter(progress(chain.from_iterable(self.chunks(lists)), description, len(lists)))

    def chunks(self, lists: Lists) -> Iterator[list[ScoredList]]:
        """A pass that starts where a chunk ended cuts the same chunks from there on."""
        scorers = [scorer.begin(lists) for scorer in self._scorers]
        self._warn_of_faults(lists)
        size = min((FEATURES[spec.kind].chunk for spec in self.specs), default=Feature.chunk)
        cut = in_chunks(lists, lambda nbest: len(nbest.hypotheses) or 1, size)
        chunks, *copies = copies_of(cut, 1 + len(scorers))
        streams = [
            scorer.score_chunks(map(partial(_as_scored, spec, scorer), copy))
            for spec, scorer, copy in zip(self.specs, scorers, copies, strict=True)
        ]
        return (self._join(chunk, scores) for chunk, *scores in zip(chunks, *streams, strict=True))

    def _warn_of_faults(self, lists: Lists) -> None:
        """Once for each feature, however many passes a program makes."""
        able = [
            pair
            for pair in zip(self.specs, self._scorers, strict=True)
            if pair[0].name not in self._warned and type(pair[1]).faults is not Scorer.faults
        ]
        step = -(-len(lists) // _SAMPLE_LISTS) or 1
        sample = [
            replace(nbest, hypotheses=nbest.hypotheses[:_SAMPLE_HYPOTHESES])
            for nbest in islice(lists if able else (), 0, None, step)
            if nbest.hypotheses
        ]
        for spec, scorer in able if sample else ():
            for fault in scorer.faults(_as_scored(spec, scorer, sample)):
                self._warned.add(spec.name)
                logger.warning(f"{spec}: {fault}")

    def _join(self, chunk: list[NBestList], by_feature: list[list[np.ndarray]]) -> list[ScoredList]:
        scored = [ScoredList(nbest, {}) for nbest in chunk]
        for spec, rows in zip(self.specs, by_feature, strict=True):
            names = spec.columns
            for item, scores in zip(scored, rows, strict=True):
                columns = np.asarray(scores, dtype=float).reshape(-1, len(names))
                if not np.isfinite(columns).all():
                    raise not_finite(spec.name, item.nbest)
                item.computed.update(zip(names, columns.T, strict=True))
        return scored


def _as_scored(spec: FeatureSpec, scorer: Scorer, chunk: list[NBestList]) -> list[NBestList]:
    """Without the references."""
    if scorer.needs_source and any(n.source is None and n.hypotheses for n in chunk):
        raise InputError(f"the feature {spec} needs the source sentences", "Give --source")
    return [replace(nbest, references=[]) for nbest in chunk]


@dataclass
class _StoredColumns(Scorer):
    spec: FeatureSpec

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        return [self._stored(nbest) for nbest in lists]

    def _stored(self, nbest: NBestList) -> np.ndarray:
        columns = self.spec.columns
        later = {f"{self.spec.name}_{part}": 0.0 for part in FEATURES[self.spec.kind].later_parts}
        try:
            rows = (later | hypothesis.features for hypothesis in nbest.hypotheses)
            return np.array([[row[name] for name in columns] for row in rows])
        except KeyError as error:
            raise InputError(
                f"list {nbest.id} has no stored column {error.args[0]}",
                f"Store it with `fairseq-ext score --feature {self.spec} name={self.spec.name}`, "
                "or leave out --reuse-scores",
            ) from None
