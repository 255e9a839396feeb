"""Running named features over lists, a chunk at a time."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice, tee

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature
from fairseq_ext.features.ranks import load_distributed
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.lists.lines import in_chunks
from fairseq_ext.lists.matches import with_matches
from fairseq_ext.lists.nbest import NBestList, list_size
from fairseq_ext.lists.scorer import Lists, Progress, Scorer, ScoringOptions, no_progress
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.tuning.columns import ScoredList, not_finite

logger = logging.getLogger(__name__)

_SAMPLE_LISTS, _SAMPLE_HYPOTHESES = 200, 4


@dataclass
class LoadedFeatures:
    """They load on first use. With `reuse_scores`, the lists hold what `score` stored.

    Each list gets what the `memory` has for its source before any feature sees it.
    """

    specs: list[FeatureSpec]
    scoring: ScoringOptions | None
    reuse_scores: bool = False
    memory: Memory | None = None
    _warned: set[str] = field(default_factory=set)

    @cached_property
    def scorers(self) -> list[Scorer]:
        if self.reuse_scores:
            return [spec.feature.reuse(spec.name) for spec in self.specs]
        return [load_distributed(spec, self.scoring) for spec in self.specs]

    def run(self, lists: Lists, progress: Progress = no_progress) -> Iterator[ScoredList]:
        description = ", ".join(spec.name for spec in self.specs) or "lists"
        return iter(progress(chain.from_iterable(self.chunks(lists)), description, len(lists)))

    def chunks(self, lists: Lists) -> Iterator[list[ScoredList]]:
        """The scored lists in chunks. Resuming after a chunk keeps the later chunks the same."""
        scorers = [scorer.begin(lists) for scorer in self.scorers]
        self._warn_of_faults(lists)
        size = min((spec.feature.chunk for spec in self.specs), default=Feature.chunk)
        seen = (with_matches(n, self.memory) if self.memory else n for n in lists)
        # `tee` holds on to dozens of items that have passed, so it gets lists and not chunks.
        chunks, *copies = (in_chunks(each, list_size, size) for each in tee(seen, 1 + len(scorers)))
        streams = [
            scorer.score_chunks(map(partial(_as_scored, spec, scorer), copy))
            for spec, scorer, copy in zip(self.specs, scorers, copies, strict=True)
        ]
        return (self._join(chunk, scores) for chunk, *scores in zip(chunks, *streams, strict=True))

    def _warn_of_faults(self, lists: Lists) -> None:
        """Warn once for each feature, however many passes a program makes."""
        for spec, scorer in zip(self.specs, self.scorers, strict=True):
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


def _as_scored(spec: FeatureSpec, scorer: Scorer, chunk: list[NBestList]) -> list[NBestList]:
    """The lists as a scorer gets them, which is without their references."""
    if scorer.needs_source and any(n.source is None and n.hypotheses for n in chunk):
        raise InputError(f"the feature {spec} needs the source sentences", "Give --source")
    return [replace(nbest, references=[]) for nbest in chunk]
