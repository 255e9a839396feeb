"""The feature `guards`: a column for each test, which is 0 if passed and negative if not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.errors import check_known
from fairseq_ext.faults.guards import GUARDS, run_guards
from fairseq_ext.features.base import ScoringFeature
from fairseq_ext.features.options import option
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.text.language import language_identifier


@dataclass(frozen=True)
class Guards(ScoringFeature):
    value_name, is_penalty, needs_source = "", True, True
    faults_for_a_point = 1
    help = "penalties for changed numbers, omissions, an LLM's chatter and other faults"

    language: str | None = option("the right one's code (default: the commonest in each list)")

    def columns(self, name: str) -> list[str]:
        return [f"{name}_{part}" for part in GUARDS]

    def update_shortened(self, name: str, whole: NBestList, short: NBestList) -> bool:
        """The guards for copies, languages, scripts and omissions look at the rest of the list."""
        return self._store_anew(name, short)

    def load(self, scoring: ScoringOptions) -> Scorer:
        if self.language:
            check_known("language", self.language, sorted(language_identifier().labels))
        return self

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        """[hypotheses, parts] for each list."""
        found = (run_guards(nbest.texts, nbest.source or "", self.language) for nbest in lists)
        return [0.0 - np.array(list(each.values()), dtype=float).T for each in found]
