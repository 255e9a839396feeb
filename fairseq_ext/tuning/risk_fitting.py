"""Learning the risk of a pick from the tuning lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.tuning.columns import DECODER_RANK, SYSTEM
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.risk import (
    FARTHEST,
    MEAN,
    OWN,
    RiskInput,
    RiskModel,
    area_under_curve,
    as_input,
    auc_interval,
    sigmoid,
)
from fairseq_ext.tuning.tuning_set import TuningSet

WORST_SHARE = 0.2
_FOLDS, _FEWEST_OF_EACH_KIND = 5, 10
_PENALTIES = (1.0, 10.0)
_LEAST_GAIN = 0.01  # Of the log loss, for a feature that would be run for the risk alone.
_MOST_ROWS = 20_000
_TRUST_IN_OTHER_HYPOTHESES = 2.0  # The penalty for moving the picks' risks away from theirs.


@dataclass(frozen=True)
class RiskLearner:
    """It learns from every scored hypothesis, and is then calibrated on the picks, out of fold.

    `picks` has the rows that weights from other lists picked.
    """

    data: TuningSet
    names: Sequence[str]
    metric: Metric
    picks: np.ndarray
    seed: int

    def fit(
        self, bad_at: float | None, free: Sequence[str], costly: Mapping[str, Sequence[str]]
    ) -> RiskModel | None:
        """`free` are the columns that reranking has anyway. `costly` has each other feature's.

        None if there are too few bad or good picks to learn from.
        """
        scores = self.metric.sign * self.metric.sentence_scores(self.data.statistics)
        if bad_at is None:
            bad_at = self.metric.sign * float(
                np.quantile(scores[self.picks], WORST_SHARE, method="lower")
            )
        is_bad = scores <= self.metric.sign * bad_at
        bad = is_bad[self.picks]
        if min(bad.sum(), (~bad).sum()) < _FEWEST_OF_EACH_KIND:
            return None
        problem = _Problem(self, is_bad)
        best = problem.best(free)
        for columns in costly.values():
            if (trial := problem.best([*best.columns, *columns])).loss < (
                1 - _LEAST_GAIN
            ) * best.loss:
                best = trial
        logits, picked = best.held_out, np.column_stack([np.ones(len(bad)), best.held_out])
        prior = np.array([1e-6, _TRUST_IN_OTHER_HYPOTHESES])
        shift, stretch = _logistic(picked, bad, np.ones(len(bad)), prior, logits)
        slope, keys = max(1 + stretch, 0.0), problem.keys(best.columns)
        weights = problem.solve(keys, best.penalty, np.ones(len(is_bad), bool)) * slope
        inputs = {
            key: RiskInput(*(float(f"{x:.6g}") for x in (*problem.scales[key], weight)))
            for key, weight in zip(keys, weights[1:], strict=True)
        }
        interval = auc_interval(logits, bad, self.data.units[self.lists_of_picks], self.seed)
        bias = round(float(weights[0] + shift), 6)
        return RiskModel(
            self.metric.name, bad_at, bias, inputs, area_under_curve(logits, bad), interval
        )

    @property
    def lists_of_picks(self) -> np.ndarray:
        return np.searchsorted(self.data.starts, self.picks, "right") - 1


@dataclass(frozen=True)
class _Trial:
    columns: Sequence[str]
    penalty: float
    held_out: np.ndarray  # The picks' logits.
    loss: float


class _Problem:
    def __init__(self, learner: RiskLearner, is_bad: np.ndarray) -> None:
        data = learner.data
        self.picks, self.is_bad = learner.picks, is_bad
        self.inputs: dict[str, np.ndarray] = {}
        self.scales: dict[str, tuple[float, float]] = {}
        for place, name in enumerate(learner.names):
            own = {
                OWN: as_input(name, data.values[:, place]),
                MEAN: data.means[:, place].repeat(data.sizes),
            }
            if name.startswith(SYSTEM):
                del own[MEAN]
            for kind, values in own.items() if name != DECODER_RANK else ():
                # A rare flag keeps its own scale, or the penalty would hardly hold it.
                is_flag = np.isin(values, (-1, 0, 1)).all()
                spread = 1.0 if is_flag else float(values.std())
                if np.ptp(values) > 1e-9:
                    self.scales[kind + name] = float(values.mean()), spread
                    self.inputs[kind + name] = ((values - values.mean()) / spread).clip(
                        -FARTHEST, FARTHEST
                    )
        generator = np.random.default_rng(learner.seed)
        units = data.units if len(set(data.units)) >= _FOLDS else np.arange(len(data.sizes))
        self.folds = (generator.permutation(units.max() + 1)[units] % _FOLDS).repeat(data.sizes)
        self.shares = (1 / data.sizes).repeat(data.sizes)  # Each list counts once.
        self.is_sampled = generator.random(len(is_bad)) < (kept := min(1, _MOST_ROWS / len(is_bad)))
        self.shares /= kept

    def keys(self, columns: Sequence[str]) -> list[str]:
        return [key for name in columns for key in (OWN + name, MEAN + name) if key in self.inputs]

    def matrix(self, keys: Sequence[str], rows: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [np.ones(len(self.is_bad))[rows], *(self.inputs[key][rows] for key in keys)]
        )

    def solve(self, keys: Sequence[str], penalty: float, rows: np.ndarray) -> np.ndarray:
        rows, penalties = rows & self.is_sampled, np.array([1e-3, *[penalty] * len(keys)])
        return _logistic(self.matrix(keys, rows), self.is_bad[rows], self.shares[rows], penalties)

    def best(self, columns: Sequence[str]) -> _Trial:
        return min((self._trial(columns, penalty) for penalty in _PENALTIES), key=lambda t: t.loss)

    def _trial(self, columns: Sequence[str], penalty: float) -> _Trial:
        keys, logits = self.keys(columns), np.zeros(len(self.is_bad))
        for fold in range(_FOLDS):
            rows = self.folds == fold
            logits[rows] = self.matrix(keys, rows) @ self.solve(keys, penalty, ~rows)
        losses = np.logaddexp(0, np.where(self.is_bad, -logits, logits))
        return _Trial(columns, penalty, logits[self.picks], float(self.shares @ losses))


def _logistic(
    inputs: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    penalties: np.ndarray,
    offsets: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Ridge logistic regression, by Newton's method."""
    weights = np.zeros(inputs.shape[1])
    for _ in range(30):
        risks = sigmoid(inputs @ weights + offsets)
        gradient = inputs.T @ (shares * (risks - labels)) + penalties * weights
        curvature = (inputs.T * (shares * risks * (1 - risks))) @ inputs + np.diag(penalties)
        step = np.linalg.solve(curvature, gradient)
        weights -= step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return weights
