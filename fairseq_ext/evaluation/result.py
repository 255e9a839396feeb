"""The result of `evaluate`: translations beside the baseline's and the oracle's picks."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.shipping import RiskScore, TermScore
from fairseq_ext.evaluation.significance import TEST, Comparison
from fairseq_ext.tuning.metrics import format_score, unit
from fairseq_ext.tuning.pools import SystemScore

_FEWEST_SENTENCES = 10
_FEWEST_DOCUMENTS = 6  # With fewer, no swapping can give a p-value under 0.05.


@dataclass(frozen=True)
class Change:
    """A sentence where the translation is not the baseline's. A positive `gain` is better."""

    line: int
    source: str | None
    reference: str | None
    decoder: str
    translation: str
    gain: float


@dataclass(frozen=True)
class DomainScore:
    """In the metric that judges."""

    sentences: int
    decoder: float
    translations: float
    p_value: float


@dataclass(frozen=True)
class RouteScore:
    """By metric name. `p_value` is against the kept route, in the metric that `fit` tuned for."""

    scores: dict[str, float]
    p_value: float


@dataclass
class Evaluation:
    """Scores, signatures and comparisons are by metric name. `metric` judges and picks the oracle.

    `decoder` is the baseline: the decoder's picks, or in a pool the system `baseline`. `ranks`
    counts the translations by their place in the decoder's order, from 1; 0 stands for those that
    are not in their list. `changes` run from the biggest win to the biggest loss. `unjudged` counts
    the sentences that `metric` leaves out for want of a score. If `unfair` holds a reason, the
    differences say nothing of reranking. `routes` has those that `fit` compared. `terms`
    is there with a glossary, and `risk` if the translations came with their risks.
    """

    metric: str
    sentences: int
    decoder: dict[str, float] = field(default_factory=dict)
    translations: dict[str, float] = field(default_factory=dict)
    oracle: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    oracle_curve: dict[int, float] = field(default_factory=dict)
    ranks: dict[int, int] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list, repr=False)
    verdict: str = ""
    baseline: str | None = None
    systems: dict[str, SystemScore] = field(default_factory=dict)
    documents: int | None = None
    domains: dict[str, DomainScore] = field(default_factory=dict)
    unjudged: int = 0
    unfair: str | None = None
    notes: list[str] = field(default_factory=list)
    routes: dict[str, RouteScore] = field(default_factory=dict)
    terms: TermScore | None = None
    risk: RiskScore | None = None

    @property
    def p_value(self) -> float:
        return self.comparisons[self.metric].p_value

    @property
    def judged(self) -> int:
        return self.sentences - self.unjudged

    @property
    def gap_closed(self) -> float | None:
        """The share of the way from the baseline to the oracle; None if there is no gap."""
        gap = self.oracle[self.metric] - self.decoder[self.metric]
        has_gap = abs(gap) > 1e-9 and not self.unfair
        return self.comparisons[self.metric].difference / gap + 0.0 if has_gap else None

    @property
    def is_testable(self) -> bool:
        has_documents = self.documents is None or self.documents >= _FEWEST_DOCUMENTS
        return has_documents and self.judged >= _FEWEST_SENTENCES and not self.unfair

    def describe_gap(self) -> str:
        if self.unfair:
            return ""
        if self.gap_closed is None:
            return f"The oracle is no better than {opponent(self)}."
        if round(self.gap_closed, 2) > 1:
            return f"They beat the oracle of the lists in {self.labels[self.metric]}."
        share = f"{self.gap_closed:.0%}" if self.gap_closed > 0 else "none"
        return f"They close {share} of the {self.labels[self.metric]} gap to the oracle."

    def describe_gain(self, change: Change) -> str:
        label = self.labels[self.metric]
        if not change.gain:
            return f"the same {label}"
        amount = format_score(abs(change.gain), self.metric)
        return f"{amount} {unit(self.metric)} {'better' if change.gain > 0 else 'worse'}"

    def to_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        record = asdict(replace(self, changes=[]))
        del record["changes"], record["labels"]
        extras = {"changed": len(self.changes), "gap_closed": self.gap_closed}
        return {**record, **extras, "p_value": self.p_value, "test": TEST}


@dataclass(frozen=True)
class Explanation:
    """What a report says of how the translations were picked. A table's first row is its header."""

    routes: list[list[str]] = field(default_factory=list)
    on_routes: str = ""
    weights: list[list[str]] = field(default_factory=list)
    on_weights: str = ""
    command: str | None = None


def opponent(result: Evaluation) -> str:
    return result.baseline or "the decoder"


def describe_test(result: Evaluation) -> str:
    units = "sentences" if result.documents is None else counted(result.documents, "document")
    return f"p-values are from {TEST} over {units}, and two-sided."
