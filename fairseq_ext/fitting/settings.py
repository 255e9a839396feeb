"""The settings of one `fit`, and what all its steps share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.features.cutting import CutWarning
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import StrPath
from fairseq_ext.fitting.data import Data
from fairseq_ext.fitting.hardware import Hardware
from fairseq_ext.fitting.pretrained import model_identity
from fairseq_ext.fitting.steps import Workspace
from fairseq_ext.lists.scorer import Progress, ScoringOptions
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.tuner import TuningSettings


@dataclass(frozen=True)
class TrainingSettings:
    """What to train beside the n-gram reranker, and on which pairs."""

    model: str | None = None
    model_options: Mapping[str, str] = field(default_factory=dict)
    translator_updates: int | None = None
    reverse_updates: int | None = None
    student: Sequence[StrPath] | None = None  # Its files of further sources, which may be none.
    trust_pairs: bool = False  # Whether to look only for leaks in the parallel text.
    no_memory: bool = False  # Whether the pairs must not be kept in OUT as a translation memory.

    def __post_init__(self) -> None:
        if self.model_options and self.model is None:
            raise InputError("there are options for a model, but no model", "Give one")
        check_range("--translator-updates", self.translator_updates or 0, 0)
        check_range("--reverse-updates", self.reverse_updates or 0, 0)
        if isinstance(self.student, str | PathLike | bool):
            raise InputError("`student` must be a list of files", "Give one, which may be empty")


@dataclass(frozen=True)
class MetricSettings:
    """The metrics of a `fit`. It trains and tunes for `metric`: a name, or `NAME=MODEL`."""

    metric: str = "bleu+chrf"
    metrics: Sequence[str] | None = None  # The further ones that the verdict shows.
    tokenize: str | None = None


@dataclass(frozen=True)
class FitSettings:
    data: Data
    space: Workspace
    training: TrainingSettings
    features: list[FeatureSpec]
    measuring: MetricSettings
    tuning: TuningSettings
    options: ScoringOptions
    progress: Progress
    routes: Sequence[str] | None
    command: str | None
    cut_warning: CutWarning = field(default_factory=CutWarning)

    def compares(self, route: str) -> bool:
        return not self.routes or route in self.routes

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(self.options)

    @cached_property
    def target(self) -> Metric:
        return load_metric(self.measuring.metric, self.measuring.tokenize, self.options)

    def metric_progress(self, items: Iterable[Any], _: str, total: int) -> Iterable[Any]:
        """Show the progress of a learned metric. No other is slow enough to need it."""
        return self.progress(items, "lists", total) if self.target.is_learned else items

    @cached_property
    def target_identity(self) -> tuple[list[Path], list[object]]:
        """The inputs and the settings that the metric adds to a step that uses it."""
        model = self.measuring.metric.partition("=")[2]
        files, revision = model_identity(ModelSpec.parse(model)) if model else ([], None)
        precision = self.options.precision if self.target.is_learned else None
        return files, [self.target.name, self.measuring.tokenize, revision, precision]
