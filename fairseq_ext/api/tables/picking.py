"""The picks of a table's rows in one experiment: the baseline's, the oracle's and tuned ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairseq_ext.api.picking import Reranker
from fairseq_ext.api.tuning import fit_weights
from fairseq_ext.evaluation.comparing import measure
from fairseq_ext.evaluation.tables.measuring import Picks
from fairseq_ext.lists.merging import DECODER, MENDER
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.proposals import by_proposer
from fairseq_ext.tuning.columns import SYSTEM, ScoredList
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.pools import pool_order, pool_systems, renamed_systems, reordered
from fairseq_ext.tuning.tuner import Tuner
from fairseq_ext.tuning.tuning_set import TuningSet, tuning_set
from fairseq_ext.weights import Weights


@dataclass(frozen=True)
class Picker:
    """Makes the picks of a table's rows, by tuning on `valid` and picking in `test`.

    The `tuner` has every column, and `seeds` has a seed for each run.
    """

    valid: list[NBestList]
    test: list[NBestList]
    tuner: Tuner
    seeds: Sequence[int]
    _tuned: dict[tuple[str, ...], list[Picks]] = field(default_factory=dict, init=False)

    @cached_property
    def _data(self) -> TuningSet:
        """The validation lists as arrays, which the metric scores once for all rows and seeds."""
        tuner, scored = self.tuner, (ScoredList(nbest, {}) for nbest in self.valid)
        tuner.metric.prepare(self.valid)
        about = {"is_pool": bool(tuner.systems), "allow_faults": tuner.settings.allow_faults}
        return tuning_set(scored, tuner.names, tuner.metric, **about)

    def tuned(self, left_out: Sequence[str] = ()) -> list[Picks]:
        """Return what `tune --exclude` and then `rerank` would pick, for each seed."""
        names = tuple(name for name in self.tuner.names if name not in left_out)
        if names not in self._tuned:
            self._tuned[names] = [self._tune(names, seed) for seed in self.seeds]
        return self._tuned[names]

    def _tune(self, names: Sequence[str], seed: int) -> Picks:
        places, data = list(map(self.tuner.names.index, names)), self._data
        data = replace(data, values=data.values[:, places], means=data.means[:, places])
        settings = replace(self.tuner.settings, seed=seed)
        fit = fit_weights(replace(self.tuner, names=names, settings=settings), data)
        reranker = Reranker(Weights(fit.weights), allow_faults=settings.allow_faults)
        picks = [
            Hypothesis("") if index is None else nbest.hypotheses[index]
            for nbest, index in reranker.pick(self.test)
        ]
        return Picks(picks, fit.held_out.tuned if fit.held_out else None)

    def baseline_name(self, system: str | None) -> str:
        """Return the baseline's name: `system`, a pool's best, the decoder, or else a writer."""
        if self.tuner.systems:
            return self.tuner.choose_baseline(self._data) or DECODER
        proposers = dict.fromkeys(name for nbest in self.valid for name in by_proposer(nbest))
        wanted = [system, DECODER, *(name for name in proposers if name != MENDER)]
        return next((name for name in wanted if name in proposers), MENDER)

    def baseline(self, name: str) -> list[Picks]:
        """Return the best hypotheses of the proposer called `name`, once for each seed."""
        metric = self.tuner.metric
        judged = [self.valid[line] for line in self._data.lines]
        firsts = (measure(replace(n, hypotheses=[_best_by(n, name)]), metric) for n in judged)
        valid = metric.score(np.sum([each.statistics[0] for each in firsts], axis=0))
        picks = [_best_by(nbest, self._in_test(name)) for nbest in self.test]
        return [Picks(picks, valid)] * len(self.seeds)

    def oracle(self, metric: Metric, baseline: str) -> list[Picks]:
        """Return the hypotheses with the best sentence scores, once for each seed."""
        metric.prepare(self.test)
        picks, first = [], self._in_test(baseline)
        for nbest in self.test:
            item = measure(reordered(nbest, pool_order(nbest, first)), metric)
            hypotheses = [item.nbest.hypotheses[index] for index in item.judged] or [Hypothesis("")]
            picks.append(hypotheses[metric.oracle_pick(item.statistics)])
        return [Picks(picks)] * len(self.seeds)

    def _in_test(self, system: str) -> str:
        return self._renamed.get(SYSTEM + system, system).removeprefix(SYSTEM)

    @cached_property
    def _renamed(self) -> dict[str, str]:
        """Maps the columns of the validation lists' systems to those of the test lists.

        A pool's systems may be named after their files, as `valid.a` and `test.a`.
        """
        columns = [SYSTEM + name for name in self.tuner.systems]
        return renamed_systems(columns, pool_systems(self.test))


def _best_by(nbest: NBestList, proposer: str) -> Hypothesis:
    """Return a proposer's best hypothesis, or the next proposer's if it has proposed nothing."""
    others = [nbest.hypotheses[index] for index in pool_order(nbest)]
    return (by_proposer(nbest).get(proposer) or others or [Hypothesis("")])[0]
