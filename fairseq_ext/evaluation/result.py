"""The result of `evaluate`: translations beside the baseline's and the oracle's picks."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.shipping import MarkupScore, RiskScore, TermScore
from fairseq_ext.evaluation.significance import TEST, Comparison
from fairseq_ext.tuning.metrics import METRICS, format_score, unit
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
    """The scores of one domain's sentences, in the metric that gives the verdict."""

    sentences: int
    decoder: float
    translations: float
    p_value: float


@dataclass(frozen=True)
class RouteScore:
    """A route's scores on the test split, by metric name.

    `p_value` is against the kept route, in the metric that `fit` tuned for.
    """

    scores: dict[str, float]
    p_value: float


@dataclass
class Evaluation:
    """Translations compared with a baseline and an oracle.

    Scores, signatures and comparisons are by metric name. `metric` judges and picks the oracle.
    `decoder` is the baseline: the decoder's picks, or in a pool the system `baseline`. `ranks`
    counts the translations by their place in the decoder's order, from 1; 0 stands for those that
    are not in their list. `changes` run from the biggest win to the biggest loss. `unjudged` counts
    the sentences that `metric` leaves out for want of a score. If `unfair` holds a reason, the
    differences say nothing of reranking. `markup` is there with sources, `terms` with a glossary,
    and `risk` if the translations came with their risks.

    From `fit`, `routes` has those that it compared, the kept one first. `stand_in` names the model
    that is the baseline where the user has no lists. If the kept route proposes hypotheses, the
    oracle and `ranks` are of its lists, and `origins` counts the picks that each proposer offered.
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
    markup: MarkupScore | None = None
    stand_in: str | None = None
    origins: dict[str, int] = field(default_factory=dict)

    @property
    def kept_route(self) -> str | None:
        return next(iter(self.routes), None)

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
    def ceilings(self) -> dict[str, float]:
        """The oracle's scores that are worth showing: one that the translations beat is no bound.

        The oracle picks by `metric`, so there are none if it is beaten in that.
        """
        unbeaten = {
            name: score
            for name, score in self.oracle.items()
            if not is_better(name, self.translations[name], score)
        }
        return unbeaten if self.metric in unbeaten else {}

    @property
    def is_testable(self) -> bool:
        has_documents = self.documents is None or self.documents >= _FEWEST_DOCUMENTS
        return has_documents and self.judged >= _FEWEST_SENTENCES and not self.unfair

    def describe_gap(self) -> str:
        if self.unfair:
            return ""
        metric, label = self.metric, self.labels[self.metric]
        if not self.ceilings:
            return f"They beat the oracle of the lists in {label}, so it is left out."
        if not is_better(metric, self.oracle[metric], self.decoder[metric]):
            return f"The oracle is no better than {opponent(self)}."
        share = f"{self.gap_closed:.0%}" if (self.gap_closed or 0) > 0 else "none"
        return f"They close {share} of the {label} gap to the oracle."

    def describe_oracle(self) -> str:
        if not self.ceilings:
            return ""
        whose = f" of the route {self.kept_route}" if self.origins else ""
        text = f"The oracle takes the best sentence {self.labels[self.metric]} of each list{whose}."
        if beaten := [label for name, label in self.labels.items() if name not in self.ceilings]:
            text += f" The translations beat it in {' and '.join(beaten)}, where it is left out."
        return text

    def fault_rows(self) -> list[list[str]]:
        """Return a header and the counts of broken markup and missed terms, if any can occur."""
        counts = {}
        if (markup := self.markup) and (markup.sources or markup.baseline or markup.translations):
            title = f"broken markup (of {counted(markup.sources, 'source')} with markup)"
            counts[title] = [markup.baseline, markup.translations]
        if (terms := self.terms) and terms.required:
            missed = [terms.required - met for met in (terms.baseline, terms.translations)]
            counts[f"missed terms (of {terms.required:,})"] = missed
        rows = [[title, *(f"{count:,}" for count in own)] for title, own in counts.items()]
        return [["faults", *side_names(self)], *rows] if rows else []

    def describe_gain(self, change: Change) -> str:
        label = self.labels[self.metric]
        if not change.gain:
            return f"the same {label}"
        amount = format_score(abs(change.gain), self.metric)
        return f"{amount} {unit(self.metric)} {'better' if change.gain > 0 else 'worse'}"

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `evaluate --json` prints."""
        record = asdict(replace(self, changes=[]))
        del record["changes"], record["labels"]
        extras = {"changed": len(self.changes), "gap_closed": self.gap_closed}
        return {**record, **extras, "p_value": self.p_value, "test": TEST}


@dataclass(frozen=True)
class KeptRoute:
    """The route that `fit` kept, in words. A part is a name and what stands behind it."""

    name: str
    reason: str
    method: str
    proposers: list[tuple[str, str]]
    features: list[tuple[str, str]]
    notes: list[str]


@dataclass(frozen=True)
class Explanation:
    """What a report says of how the translations were picked. A table's first row is its header."""

    routes: list[list[str]] = field(default_factory=list)
    on_routes: str = ""
    weights: list[list[str]] = field(default_factory=list)
    on_weights: str = ""
    command: str | None = None
    unused_columns: str = ""
    kept: KeptRoute | None = None
    on_systems: str = ""


def is_better(metric: str, score: float, other: float) -> bool:
    """Whether `score` beats `other` by more than an error of rounding."""
    return (score - other if METRICS[metric].higher_is_better else other - score) > 1e-9


def opponent(result: Evaluation) -> str:
    """Return the baseline as a sentence names it."""
    if result.stand_in:
        return f"the {result.stand_in} model"
    return result.baseline or "the decoder"


def side_names(result: Evaluation) -> tuple[str, str]:
    """Return the baseline and the translations as a table names them."""
    baseline = result.stand_in or result.baseline or "decoder"
    if result.kept_route:
        return f"{baseline} (baseline)", f"{result.kept_route} (kept)"
    return baseline, "translations"


def describe_test(result: Evaluation) -> str:
    units = "sentences" if result.documents is None else counted(result.documents, "document")
    return f"p-values are from {TEST} over {units}, and two-sided."
