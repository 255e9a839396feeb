"""What a report reads of the weights. Their classes can load models, and so lie above this part."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from fairseq_ext.tuning.risk import RiskModel


class FeatureSpec(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> Sequence[str]: ...


class Weights(Protocol):
    columns: dict[str, float]
    tuning: dict[str, Any]
    risk: RiskModel | None

    @property
    def features(self) -> Sequence[FeatureSpec]: ...

    @property
    def routes(self) -> Mapping[str, "FittedRoute"]: ...


class Proposer(Protocol):
    @property
    def name(self) -> str: ...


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
    def own(self) -> Sequence[Proposer]: ...
