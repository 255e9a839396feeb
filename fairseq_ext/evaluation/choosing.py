"""Which of several ways to translate is the best, or as good as the best and cheaper."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairseq_ext.evaluation.significance import compare_statistics
from fairseq_ext.lists.nbest import Hypothesis, NBestList, with_filled_references
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.resampling import numbered, unit_of

# A difference is a tie if chance alone would give a larger one more often than not.
TIE_LEVEL = 0.5
_FEWEST_DOCUMENTS = 10  # With fewer, nearly all would tie, so the test goes by sentence.


@dataclass(frozen=True)
class Outputs:
    """Several translations of the same sources, by name, as a metric's statistics."""

    metric: Metric
    statistics: dict[str, np.ndarray]  # Each is [sentences, metric.width].
    units: np.ndarray
    seed: int

    @classmethod
    def measure(
        cls,
        lists: Iterable[NBestList],
        texts: Mapping[str, Sequence[str]],
        metric: Metric,
        seed: int,
    ) -> "Outputs":
        """Score each set of texts against `lists`, leaving out those with blank references."""
        rows = zip(lists, *texts.values(), strict=True)
        joined = (replace(nbest, hypotheses=list(map(Hypothesis, own))) for nbest, *own in rows)
        judged = list(
            filter(None, map(with_filled_references, joined) if metric.needs_references else joined)
        )
        metric.prepare(judged)
        table = np.stack([metric.statistics(nbest) for nbest in judged], axis=1)
        units = numbered(unit_of(nbest, line) for line, nbest in enumerate(judged))
        if len(set(units)) < _FEWEST_DOCUMENTS:
            units = np.arange(len(judged))
        return cls(metric, dict(zip(texts, table, strict=True)), units, seed)

    def score(self, name: str) -> float:
        return self.metric.score(self.statistics[name].sum(0))

    def p_value(self, first: str, second: str) -> float:
        both = self.statistics[first], self.statistics[second]
        return compare_statistics(self.metric, *both, self.units, seed=self.seed).p_value

    def choose(self, costs: Mapping[str, float]) -> str:
        """Return the cheapest name in `costs` that ties with the best. Equal costs go by score."""
        best = max(costs, key=lambda name: self.metric.sign * self.score(name))
        ties = [name for name in costs if name == best or self.p_value(name, best) >= TIE_LEVEL]
        return min(ties, key=lambda name: (costs[name], -self.metric.sign * self.score(name)))
