"""The risk of a pick: the probability that its target score is `bad_at` or worse."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from fairseq_ext.tuning.signs import Signs

OWN, MEAN = "own:", "mean:"  # Before a column's name: the pick's value, or its list's mean.
SIGN = "sign:"  # Before the name of one of the pick's `Signs`.
FARTHEST = 4.0  # In standard deviations. One wild value must not decide a risk.
_RESAMPLES = 200


@dataclass
class RiskInput:
    mean: float
    spread: float
    weight: float

    def share(self, value: float) -> float:
        """Return what a value of this input adds to the risk's logit."""
        distance = (value - self.mean) / self.spread if self.spread else 0.0
        return self.weight * min(max(distance, -FARTHEST), FARTHEST)


@dataclass
class RiskModel:
    """A logistic regression that gives the risk that a pick is bad.

    `metric` gave the scores, and `auc` is cross-validated.
    """

    __pydantic_config__ = {"allow_inf_nan": False}

    metric: str
    bad_at: float
    bias: float
    inputs: dict[str, RiskInput] = field(default_factory=dict)
    auc: float = 0.5
    auc_interval: tuple[float, float] = (0.0, 1.0)

    @property
    def columns(self) -> list[str]:
        names = (key.partition(":")[2] for key in self.inputs if not key.startswith(SIGN))
        return list(dict.fromkeys(names))

    def renamed(self, names: Mapping[str, str]) -> "RiskModel":
        """Return the model for lists that have other names for some columns."""
        keys = {kind + old: kind + new for old, new in names.items() for kind in (OWN, MEAN)}
        return replace(self, inputs={keys.get(key, key): each for key, each in self.inputs.items()})

    def for_list(
        self, column: Callable[[str], np.ndarray | None], signs: Signs
    ) -> Callable[[int], float]:
        """Return a function from a hypothesis's index to its risk, which does no work until called.

        A column or a sign that the list lacks counts as usual.
        """

        @cache
        def columns() -> dict[str, np.ndarray]:
            found = ((name, column(name)) for name in self.columns)
            return {name: as_input(name, values) for name, values in found if values is not None}

        @cache
        def risk(index: int) -> float:
            values = {SIGN + name: value for name, value in signs.of(index).items()}
            for name, own in columns().items():
                values |= {OWN + name: own[index], MEAN + name: own.mean()}
            shares = (each.share(values[key]) for key, each in self.inputs.items() if key in values)
            return float(sigmoid(np.array(self.bias + sum(shares))))

        return risk


def as_input(column: str, values: np.ndarray) -> np.ndarray:
    """Return a column's values as the risk reads them: lengths as logs, and others clipped.

    Errors grow with the log of the length. A blocked score must not swamp a list's mean.
    """
    return np.log1p(values) if column == "length" else values.clip(-1e4, 1e4)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def area_under_curve(risks: np.ndarray, is_bad: np.ndarray) -> float:
    """The chance that a bad pick has a higher risk than a good one."""
    bad, good = risks[is_bad], np.sort(risks[~is_bad])
    if not (len(bad) and len(good)):
        return 0.5
    below = good.searchsorted(bad, "left") + good.searchsorted(bad, "right")
    return float(below.sum() / (2 * len(bad) * len(good)))


def auc_interval(
    risks: np.ndarray, is_bad: np.ndarray, units: np.ndarray, seed: int
) -> tuple[float, float]:
    """Return the AUC's 95% interval, by resampling the documents."""
    order, generator = np.argsort(units, kind="stable"), np.random.default_rng(seed)
    groups: Sequence[np.ndarray] = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
    if len(groups) == len(order):
        draws = (generator.integers(len(order), size=len(order)) for _ in range(_RESAMPLES))
    else:
        chosen = (generator.integers(len(groups), size=len(groups)) for _ in range(_RESAMPLES))
        draws = (np.concatenate([groups[index] for index in each]) for each in chosen)
    low, high = np.percentile([area_under_curve(risks[d], is_bad[d]) for d in draws], [2.5, 97.5])
    return float(low), float(high)
