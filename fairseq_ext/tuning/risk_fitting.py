"""Learning the risk of a pick from the tuning lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.tuning.columns import DECODER_RANK, SYSTEM
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.overlap import Bleu, BleuAndChrf
from fairseq_ext.tuning.risk import (
    FARTHEST,
    MEAN,
    OWN,
    SIGN,
    RiskInput,
    RiskModel,
    area_under_curve,
    as_input,
    auc_interval,
    sigmoid,
)
from fairseq_ext.tuning.signs import DECODER, PROPOSER
from fairseq_ext.tuning.tuning_set import TuningSet

WORST_SHARE = 0.2
_FOLDS, FEWEST_OF_EACH_KIND = 5, 10
_PENALTIES = (1.0, 10.0)
_LEAST_GAIN = 0.01  # Of the log loss, for the signs, and for a feature that only the risk needs.
_MOST_ROWS = 20_000
_TRUST_IN_OTHER_HYPOTHESES = 2.0  # The penalty for moving the picks' risks away from theirs.
_PENALTY_FOR_A_SIGN = 10.0
_ALL = slice(None)


@dataclass(frozen=True)
class RiskLearner:
    """Learns a `RiskModel` from the tuning lists.

    It learns the columns' part from every scored hypothesis, and then the rest from the picks.
    `picks` has the rows that weights from other lists picked, and `signs` has each pick's signs.
    """

    data: TuningSet
    names: Sequence[str]
    metric: Metric
    picks: np.ndarray
    signs: Sequence[Mapping[str, float]]
    seed: int

    def fit(
        self, bad_at: float | None, free: Sequence[str], costly: Mapping[str, Sequence[str]]
    ) -> RiskModel | None:
        """Return the risk model, or None if there are too few bad or good picks to learn from.

        `free` are the columns that reranking has anyway. `costly` has each other feature's columns.
        """
        metric, statistics = self.metric, self.data.statistics
        if isinstance(metric, BleuAndChrf):  # The BLEU of a few words is erratic.
            metric, statistics = metric.chrf, statistics[:, Bleu.width :]
        scores = metric.sign * metric.sentence_scores(statistics)
        if bad_at is None:
            worst = np.quantile(scores[self.picks], WORST_SHARE, method="lower")
            bad_at = metric.sign * float(worst)
        is_bad = scores <= metric.sign * bad_at
        bad = is_bad[self.picks]
        if min(bad.sum(), (~bad).sum()) < FEWEST_OF_EACH_KIND:
            return None
        problem = _Problem(self, is_bad)
        of_picks = _PickProblem(self.signs, bad, problem.folds[self.picks])
        best = problem.best(free)
        final = of_picks.best(best.held_out)
        for columns in costly.values():
            trial = problem.best([*best.columns, *columns])
            if _gains(trial, best) and (then := of_picks.best(trial.held_out)).loss < final.loss:
                best, final = trial, then
        shift, stretch, *of_signs = of_picks.solve(final.columns, best.held_out)
        keys, all_rows = problem.keys(best.columns), np.ones(len(is_bad), bool)
        bias, *weights = problem.solve(keys, best.penalty, all_rows) * max(1 + stretch, 0.0)
        scales = problem.scales | of_picks.scales
        inputs = {
            key: RiskInput(*(float(f"{x:.6g}") for x in (*scales[key], weight)))
            for key, weight in zip([*keys, *final.columns], [*weights, *of_signs], strict=True)
        }
        logits = (final if final.columns else best).held_out  # Calibration changes no order.
        auc = area_under_curve(logits, bad)
        interval = auc_interval(logits, bad, self.data.units, self.seed)
        return RiskModel(metric.name, bad_at, round(float(bias + shift), 6), inputs, auc, interval)


@dataclass(frozen=True)
class _Trial:
    columns: Sequence[str]
    penalty: float
    held_out: np.ndarray  # The picks' logits.
    loss: float


def _gains(trial: _Trial, over: _Trial) -> bool:
    return trial.loss < (1 - _LEAST_GAIN) * over.loss


class _Problem:
    """The regression that tells from their columns which of all hypotheses are bad."""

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
        loss = float(self.shares @ _losses(logits, self.is_bad))
        return _Trial(columns, penalty, logits[self.picks], loss)


class _PickProblem:
    """The regression that tells which picks are bad, from their signs and out-of-fold logits."""

    def __init__(
        self, signs: Sequence[Mapping[str, float]], is_bad: np.ndarray, folds: np.ndarray
    ) -> None:
        self.is_bad, self.folds = is_bad, folds
        self.inputs: dict[str, np.ndarray] = {}
        self.scales: dict[str, tuple[float, float]] = {}
        for name in dict.fromkeys(name for each in signs for name in each):
            values = np.array([each.get(name, np.nan) for each in signs])
            mean, spread = float(np.nanmean(values)), float(np.nanstd(values))
            if spread > 1e-9:
                self.scales[SIGN + name] = mean, spread
                distances = np.nan_to_num((values - mean) / spread)
                self.inputs[SIGN + name] = distances.clip(-FARTHEST, FARTHEST)

    def best(self, logits: np.ndarray) -> _Trial:
        """Choose the signs to use: none, the translation model's own scores, or all.

        Each larger set must lower the held-out loss clearly.
        """
        scores = [key for key in self.inputs if key.startswith((SIGN + DECODER, SIGN + PROPOSER))]
        best = self._trial([], logits)
        for keys in (scores, list(self.inputs)):
            if _gains(trial := self._trial(keys, logits), best):
                best = trial
        return best

    def solve(
        self, keys: Sequence[str], logits: np.ndarray, rows: np.ndarray | slice = _ALL
    ) -> np.ndarray:
        """Return the logits' shift, the share by which they stretch, and the signs' weights."""
        penalties = np.array([1e-3, _TRUST_IN_OTHER_HYPOTHESES, *[_PENALTY_FOR_A_SIGN] * len(keys)])
        inputs = self._matrix(keys, logits)[rows]
        return _logistic(inputs, self.is_bad[rows], np.ones(len(inputs)), penalties, logits[rows])

    def _matrix(self, keys: Sequence[str], logits: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(logits)), logits, *(self.inputs[key] for key in keys)])

    def _trial(self, keys: Sequence[str], logits: np.ndarray) -> _Trial:
        held_out, inputs = logits.copy(), self._matrix(keys, logits)
        # Each fold gets the same mean change. A fold with many bad picks would get the lowest one.
        mean_change = (inputs @ self.solve(keys, logits)).mean()
        for fold in range(_FOLDS):
            rows = self.folds == fold
            changes = inputs @ self.solve(keys, logits, ~rows)
            held_out[rows] += changes[rows] - changes.mean() + mean_change
        loss = float(_losses(held_out, self.is_bad).sum())
        return _Trial(keys, _PENALTY_FOR_A_SIGN, held_out, loss)


def _losses(logits: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(is_bad, -logits, logits))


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
