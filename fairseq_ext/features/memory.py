"""The feature `memory`: how much of a hypothesis the translation memory's matches hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.features.base import ScoringFeature
from fairseq_ext.lists.matches import attached_examples
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.text.memory.pairs import Examples
from fairseq_ext.text.memory.wording import Ngram, ngrams_of

# A match counts by this power of its closeness, beside a weight for having none. So with distant
# matches every hypothesis scores about 0, and a weight that was tuned on close ones does no harm.
_POWER, _WEIGHT_OF_NO_MATCH = 3, 0.3


@dataclass(frozen=True)
class MemoryAgreement(ScoringFeature):
    value_name, needs_source = "", True
    faults_for_a_point = 0.05  # As much as a point of MBR with chrF.
    help = "the agreement with the translation memory's matches, weighted by their closeness"

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        """The F-score, from 0 to 100, against the n-grams that the matches lead one to expect."""
        scores = []
        for nbest in lists:
            expected = _expected_ngrams(attached_examples(nbest))
            total = sum(expected.values())
            scores.append(np.array([_f_score(text, expected, total) for text in nbest.texts]))
        return scores


def _expected_ngrams(examples: Examples) -> dict[Ngram, float]:
    expected: dict[Ngram, float] = {}
    for matches in examples.values():
        weights = [each.count * each.closeness**_POWER for each in matches]
        for match, weight in zip(matches, weights, strict=True):
            share = weight / (_WEIGHT_OF_NO_MATCH + sum(weights))
            for ngram in ngrams_of(match.translation):
                expected[ngram] = expected.get(ngram, 0.0) + share
    return expected


def _f_score(text: str, expected: dict[Ngram, float], total: float) -> float:
    if not expected:
        return 0.0
    counts = Counter(ngrams_of(text))
    shared = sum(
        min(count, expected[ngram]) for ngram, count in counts.items() if ngram in expected
    )
    return 200 * shared / (counts.total() + total)
