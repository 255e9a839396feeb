"""Early stopping with a least gain, a threshold, and a count that survives a resume."""

from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig

from fairseq_ext.errors import InputError, check_range

DEFAULT_MIN_DELTA, DEFAULT_PATIENCE = 0.001, 3


@dataclass
class EarlyStopping:
    """It sees only statistics that all ranks share, so they all decide alike."""

    metric: str
    maximize: bool
    min_delta: float
    patience: int  # 0 is endless.
    threshold: float | None
    best: float | None = None
    misses: int = 0
    update: int = -1  # That of the last validation.

    @classmethod
    def from_flags(cls, cfg: DictConfig, maximize: dict[str, bool]) -> "EarlyStopping | None":
        """None without any of its flags. `maximize` has the logged keys."""
        min_delta, patience = cfg.early_stop_min_delta, cfg.early_stop_patience
        threshold = cfg.early_stop_threshold
        if (cfg.early_stop_metric, min_delta, patience, threshold) == (None,) * 4:
            return None
        metric = cfg.early_stop_metric or cfg.best_checkpoint_metric
        if metric not in maximize:
            raise InputError(
                f"--early-stop-metric {metric} is not logged", f"Choose from {', '.join(maximize)}"
            )
        if metric.endswith("accuracy"):
            threshold = 1.0 if threshold is None else threshold
            check_range("--early-stop-threshold, for an accuracy,", threshold, 0, 1)
        min_delta = DEFAULT_MIN_DELTA if min_delta is None else min_delta
        patience = DEFAULT_PATIENCE if patience is None else patience
        check_range("--early-stop-min-delta", min_delta, 0)
        check_range("--early-stop-patience", patience, 0)
        return cls(metric, maximize[metric], min_delta, patience, threshold)

    def judge(self, stats: dict[str, float]) -> str | None:
        """Why training should stop, if it should. Of several subsets, the first counts."""
        if stats["num_updates"] == self.update:
            return None
        if self.metric not in stats:
            raise InputError(
                f"validation does not log {self.metric}", "Give another --early-stop-metric"
            )
        self.update, value = int(stats["num_updates"]), float(stats[self.metric])
        sign = 1 if self.maximize else -1
        # Rounded, because 0.501 - 0.5 exceeds 0.001 in floating point.
        if self.best is None or round(sign * (value - self.best), 10) > self.min_delta:
            self.best, self.misses = value, 0
        else:
            self.misses += 1
        if self.threshold is not None and sign * value >= sign * self.threshold:
            return f"{self.metric} has reached {self.threshold:g}"
        if 0 < self.patience <= self.misses:
            return (
                f"{self.metric} has not improved on {self.best:g} by more than {self.min_delta:g} "
                f"in {self.misses} validations"
            )
        return None

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("metric", "best", "misses", "update")}

    def restore(self, state: dict[str, Any]) -> None:
        if state["metric"] == self.metric:
            vars(self).update(state)
