"""What a report reads of the weights. Their classes can load models, and so lie above this part."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from fairseq_ext.tuning.risk import RiskModel


class Feature(Protocol):
    @property
    def help(self) -> str: ...


class FeatureSpec(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def value(self) -> str: ...

    @property
    def feature(self) -> Feature: ...

    @property
    def columns(self) -> Sequence[str]: ...


class Weights(Protocol):
    columns: dict[str, float]
    tuning: dict[str, Any]
    risk: RiskModel | None
    memory: Path | None

    @property
    def features(self) -> Sequence[FeatureSpec]: ...

    @property
    def routes(self) -> Mapping[str, "FittedRoute"]: ...


class Proposer(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def feature(self) -> FeatureSpec | None: ...

    @property
    def is_given(self) -> bool: ...

    @property
    def reads_memory(self) -> bool: ...

    @property
    def is_selective(self) -> bool: ...


class FittedRoute(Protocol):
    reranks: bool
    score: float
    p_value: float
    seconds: float

    @property
    def weights(self) -> Weights: ...

    @property
    def needs_lists(self) -> bool: ...

    @property
    def remembers(self) -> bool: ...

    @property
    def proposers(self) -> Sequence[Proposer]: ...

    @property
    def own(self) -> Sequence[Proposer]: ...
