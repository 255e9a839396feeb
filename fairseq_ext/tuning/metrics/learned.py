"""COMET and MetricX as metrics. Their models are handed in, so nothing here needs torch."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import in_chunks
from fairseq_ext.lists.nbest import NBestList, list_size, real_references
from fairseq_ext.lists.scorer import Lists, Progress, no_progress
from fairseq_ext.tuning.metrics.base import Metric, ratio

_HYPOTHESES_AT_ONCE = 2048


class Triple(NamedTuple):
    source: str
    hypothesis: str
    reference: str | None = None


class Judge(Protocol):
    needs_references: bool
    reads_references: bool

    @property
    def signature(self) -> str: ...

    def score(self, triples: Sequence[Triple]) -> np.ndarray:
        """Score each triple; higher is better. A triple that was scored before costs nothing."""


class LearnedMetric(Metric):
    """The mean of sentence scores, each of them the mean over the references."""

    width, is_learned = 2, True
    default_model: str
    judge: Judge  # Without one, it can only add up statistics.

    def use(self, judge: Judge) -> None:
        self.judge, self.needs_references = judge, judge.needs_references

    def prepare(self, lists: Lists, progress: Progress = no_progress) -> None:
        chunks = in_chunks(lists, list_size, _HYPOTHESES_AT_ONCE)
        scored = (nbest for chunk in chunks for nbest in self._scored(chunk))
        for _ in progress(scored, self.label, len(lists)):
            pass

    def _scored(self, lists: list[NBestList]) -> list[NBestList]:
        self.judge.score([triple for nbest in lists for triple in self._triples(nbest)])
        return lists

    def _triples(self, nbest: NBestList) -> list[Triple]:
        self.check_references(nbest)
        if nbest.source is None:
            raise InputError(
                f"{self.label} needs the source, and list {nbest.id} has none", "Give --source"
            )
        references = (
            real_references(nbest) if self.judge.reads_references and nbest.references else [None]
        )
        return [Triple(nbest.source, text, each) for text in nbest.texts for each in references]

    def statistics(self, nbest: NBestList) -> np.ndarray:
        scores = self.judge.score(self._triples(nbest)).reshape(len(nbest.hypotheses), -1).mean(1)
        return np.column_stack([self.sign * scores, np.ones(len(scores))])

    def scores(self, sums: np.ndarray) -> np.ndarray:
        return ratio(sums[..., 0], sums[..., 1])

    def signature(self, references: int = 1) -> str:
        used = references if self.judge.reads_references else 0
        return f"nrefs:{'var' if used < 0 else used}|{self.judge.signature}"


class Comet(LearnedMetric):
    name, label, digits = "comet", "COMET", 4
    default_model = "Unbabel/wmt22-comet-da"


class MetricX(LearnedMetric):
    """The metric MetricX, shown as its authors show it: an error from 0 to 25."""

    name, label, digits = "metricx", "MetricX", 3
    higher_is_better = False
    default_model = "google/metricx-24-hybrid-large-v2p6"
