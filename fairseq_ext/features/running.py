"""Running named features over lists, a chunk at a time."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice, tee

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature
from fairseq_ext.features.ranks import load_distributed
from fairseq_ext.features.resuming import resumed_scores
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.lists.journal import Journal
from fairseq_ext.lists.lines import in_chunks
from fairseq_ext.lists.matches import with_matches
from fairseq_ext.lists.nbest import NBestList, list_size
from fairseq_ext.lists.scorer import Lists, Progress, Scorer, ScoringOptions, no_progress
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.tuning.columns import ScoredList, not_finite
from fairseq_ext.turns import in_turns, taking_turn

logger = logging.getLogger(__name__)

_SAMPLE_LISTS, _SAMPLE_HYPOTHESES = 200, 4


@dataclass
class LoadedFeatures:
    """Features that load on first use, and score lists.

    With `reuse_scores`, the lists hold what `score` stored. Each list gets what the `memory` has
    for its source before any feature sees it.
    """

    specs: list[FeatureSpec]
    scoring: ScoringOptions | None
    reuse_scores: bool = False
    memory: Memory | None = None
    _scorers: list[Scorer] | None = None
    _warned: set[str] = field(default_factory=set)

    def load(self) -> list[Scorer]:
        with self._turn():
            if self._scorers is None:
                self._scorers = list(map(self._scorer_for, self.specs))
            return self._scorers

    def run(
        self, lists: Lists, progress: Progress = no_progress, journal: Journal | None = None
    ) -> Iterator[ScoredList]:
        description = ", ".join(spec.name for spec in self.specs) or "lists"
        scored = chain.from_iterable(self.chunks(lists, journal))
        return iter(progress(scored, description, len(lists)))

    def chunks(self, lists: Lists, journal: Journal | None = None) -> Iterator[list[ScoredList]]:
        """The scored lists in chunks. Resuming after a chunk keeps the later chunks the same."""
        with self._turn():
            scorers = [scorer.begin(lists) for scorer in self.load()]
            self._warn_of_faults(lists)
        size = min((spec.feature.chunk for spec in self.specs), default=Feature.chunk)
        seen = (with_matches(n, self.memory) if self.memory else n for n in lists)
        # `tee` holds on to dozens of items that have passed, so it gets lists and not chunks.
        chunks, *copies = (in_chunks(each, list_size, size) for each in tee(seen, 1 + len(scorers)))
        streams = map(partial(_score_chunks, journal=journal), self.specs, scorers, copies)
        joined = (self._join(own, scores) for own, *scores in zip(chunks, *streams, strict=True))
        return in_turns(joined) if self._has_models else joined

    @cached_property
    def _has_models(self) -> bool:
        return not self.reuse_scores and any(spec.model for spec in self.specs)

    def _turn(self) -> AbstractContextManager[None]:
        return taking_turn() if self._has_models else nullcontext()

    def _scorer_for(self, spec: FeatureSpec) -> Scorer:
        if self.reuse_scores:
            return spec.feature.reuse(spec.name)
        return load_distributed(spec, self.scoring)

    def _warn_of_faults(self, lists: Lists) -> None:
        """Warn once for each feature, however many passes a program makes."""
        for spec, scorer in zip(self.specs, self.load(), strict=True):
            if spec.name in self._warned or type(scorer).faults is Scorer.faults:
                continue
            some = islice(lists, 0, None, -(-len(lists) // _SAMPLE_LISTS) or 1)
            sample = [replace(n, hypotheses=n.hypotheses[:_SAMPLE_HYPOTHESES]) for n in some]
            if sample := [nbest for nbest in sample if nbest.hypotheses]:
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


def _score_chunks(
    spec: FeatureSpec, scorer: Scorer, chunks: Iterable[list[NBestList]], journal: Journal | None
) -> Iterator[list[np.ndarray]]:
    chunks = map(partial(_as_scored, spec, scorer), chunks)
    # A file of scores is quick to read again, and its scorer has to see every chunk.
    if journal and not spec.feature.list_files:
        return resumed_scores(spec.name, scorer, chunks, journal)
    return scorer.score_chunks(chunks)


def _as_scored(spec: FeatureSpec, scorer: Scorer, chunk: list[NBestList]) -> list[NBestList]:
    """The lists as a scorer gets them, which is without their references."""
    if scorer.needs_source and any(n.source is None and n.hypotheses for n in chunk):
        raise InputError(f"the feature {spec} needs the source sentences", "Give --source")
    return [replace(nbest, references=[]) for nbest in chunk]
