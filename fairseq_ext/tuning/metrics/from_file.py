"""The metric `file`: scores that were computed elsewhere."""

from collections.abc import Iterable, Iterator

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.score_files import attach_numbers
from fairseq_ext.lists.scorer import Lists, Progress, no_progress
from fairseq_ext.tuning.metrics.base import Metric, ratio

TARGET_COLUMN = "target score"  # Where a hypothesis carries its score.


class FileMetric(Metric):
    """The mean of scores from elsewhere, for lists that went through `with_target_scores`."""

    name, label, width = "file", "score", 2
    needs_references, is_given = False, True
    digits = 4  # Scores such as COMET's lie between 0 and 1.

    def prepare(self, lists: Lists, progress: Progress = no_progress) -> None:
        if not any(map(self.judged, lists)):
            raise InputError(
                "the metric `file` needs scores for the hypotheses", "Give --target-scores"
            )

    def judged(self, nbest: NBestList) -> list[int]:
        return [i for i, h in enumerate(nbest.hypotheses) if TARGET_COLUMN in h.features]

    def statistics(self, nbest: NBestList) -> np.ndarray:
        if any(TARGET_COLUMN not in hypothesis.features for hypothesis in nbest.hypotheses):
            raise InputError(
                f"the metric `file` needs a score for each hypothesis of list {nbest.id}",
                "Give --target-scores",
            )
        return np.array([(h.features[TARGET_COLUMN], 1.0) for h in nbest.hypotheses]).reshape(-1, 2)

    def scores(self, sums: np.ndarray) -> np.ndarray:
        return ratio(sums[..., 0], sums[..., 1])

    def signature(self, references: int = 1) -> str:
        return "mean of the given scores"


def with_target_scores(lists: Iterable[NBestList], path: StrPath) -> Iterator[NBestList]:
    """Attach a file's scores for the metric `file`: higher is better, and a table may lack some."""
    return attach_numbers(lists, path, TARGET_COLUMN)
