"""The metric that `fit` trains and tunes for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairseq_ext.fitting.pretrained import model_identity
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.tuning.metrics.base import Metric


@dataclass(frozen=True)
class Target:
    """`spec` is a metric's name, or for a learned one perhaps `NAME=MODEL`."""

    spec: str
    tokenize: str | None
    options: ScoringOptions

    @cached_property
    def metric(self) -> Metric:
        return load_metric(self.spec, self.tokenize, self.options)

    @property
    def files(self) -> list[Path]:
        """A step that uses it has these among its inputs."""
        return self._identity[0]

    @property
    def settings(self) -> list[object]:
        precision = self.options.precision if self.metric.is_learned else None
        return [self.metric.name, self.tokenize, self._identity[1], precision]

    @cached_property
    def _identity(self) -> tuple[list[Path], str | None]:
        model = self.spec.partition("=")[2]
        return model_identity(model) if model else ([], None)
