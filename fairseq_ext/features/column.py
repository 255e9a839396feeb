"""The feature `column`: numbers that another tool computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fairseq_ext.errors import InputError, counted
from fairseq_ext.features.base import Feature
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.score_files import read_numbers
from fairseq_ext.lists.scorer import Lists, Scorer, ScoringOptions


@dataclass
class _ColumnFile(Scorer):
    path: str
    unread: np.ndarray

    def begin(self, lists: Lists) -> Scorer:
        whole, start = (lists.whole, lists.start) if isinstance(lists, Shard) else (lists, 0)
        numbers = read_numbers(self.path, whole)
        if len(gaps := np.flatnonzero(np.isnan(numbers))):
            places = ((line, h.system) for line, n in enumerate(whole, 1) for h in n.hypotheses)
            line, system = next(islice(places, gaps[0], None))
            raise InputError(
                f"lacks {counted(len(gaps), 'score')}, the first for {system} on line {line}",
                "A feature needs one for every hypothesis; only target scores may be sparse",
                path=self.path,
            )
        skipped = sum(len(nbest.hypotheses) for nbest in islice(whole, start))
        return _ColumnFile(self.path, numbers[skipped:])

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        *columns, self.unread = np.split(self.unread, np.cumsum([len(n.hypotheses) for n in lists]))
        return columns


class Column(Feature):
    value_name = "FILE"
    help = "a number on each line for each hypothesis, or a table of system, line and score"

    @property
    def list_files(self) -> list[str]:
        return [self.value]

    def load(self, scoring: ScoringOptions) -> Scorer:
        return _ColumnFile(self.value, np.zeros(0))

    def reuse(self, name: str) -> Scorer:
        return self.load(ScoringOptions())  # Reading the file costs nothing.
