"""How far translations can ship: their markup, their terms, and how well their risks hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairseq_ext.errors import counted
from fairseq_ext.faults.terms import TermCheck
from fairseq_ext.lists.nbest import REQUIRED_TERMS, Hypothesis, NBestList
from fairseq_ext.text.markup import Accelerator, breaks_markup, find_marks
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.resampling import numbered, unit_of
from fairseq_ext.tuning.risk import RiskModel, area_under_curve, auc_interval

_LIMITS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0)


@dataclass(frozen=True)
class MarkupScore:
    """The number of sources with markup, and of the texts on each side that break or invent any."""

    sources: int
    baseline: int
    translations: int


@dataclass(frozen=True)
class TermScore:
    """The number of glossary terms in the sources, and how many of them each side meets."""

    required: int
    baseline: int
    translations: int

    def describe(self, opponent: str) -> str:
        if not self.required:
            return "No source has a term of the glossary."
        return (
            f"They meet {self.translations / self.required:.0%} "
            f"of the {counted(self.required, 'term')}, "
            f"and {opponent} {self.baseline / self.required:.0%}."
        )


@dataclass(frozen=True)
class RiskScore:
    """How well the risks foretold the bad picks, among the picks that have a score.

    A row has a limit on the risk, the number of picks that pass it, and the bad ones among those.
    """

    metric: str
    bad_at: float
    rows: list[tuple[float, int, int]]
    mean_risk: float
    auc: float
    auc_interval: tuple[float, float]
    bad_in_safer_half: float

    def table(self) -> list[list[str]]:
        picks, rows = (
            self.rows[-1][1],
            [["risk at most", "picks that pass", "share", "of them bad", "share"]],
        )
        for limit, passed, bad in self.rows:
            shares = f"{passed / picks:.0%}", f"{bad / passed:.0%}"
            rows.append([f"{limit:g}", f"{passed:,}", shares[0], f"{bad:,}", shares[1]])
        return rows

    def describe(self) -> str:
        _, picks, bad = self.rows[-1]
        facts = what_is_bad(self.metric, self.bad_at)
        facts += f": {bad / picks:.0%} are, and the mean risk is {self.mean_risk:.0%}."
        if self.auc_interval[0] <= 0.5:
            return f"{facts} {cannot_tell(self.auc, self.auc_interval)}"
        half = f"In the safer half, {self.bad_in_safer_half:.0%} are bad"
        return f"{facts} {half} ({describe_auc(self.auc, self.auc_interval)})."


def what_is_bad(metric: str, bad_at: float) -> str:
    return f"A pick is bad if its {METRICS[metric].label} is {bad_at:.4g} or worse (--bad-at)"


def describe_auc(auc: float, interval: Sequence[float]) -> str:
    return f"AUC {auc:.2f}, 95%: {interval[0]:.2f} to {interval[1]:.2f}"


def cannot_tell(auc: float, interval: Sequence[float]) -> str:
    return f"These features cannot tell good picks from bad ones ({describe_auc(auc, interval)})."


def score_markup(
    lists: Iterable[NBestList], translations: Sequence[str], baseline: str | None
) -> MarkupScore | None:
    """Count broken markup, or return None without sources. `baseline` is a pool's system."""
    sources = theirs = ours = 0
    for nbest, text in zip(lists, translations, strict=True):
        if (source := nbest.source) is None:
            return None
        sources += bool(find_marks(source) or Accelerator.of(source))
        theirs += breaks_markup(_baseline_text(nbest, baseline), source)
        ours += breaks_markup(text, source)
    return MarkupScore(sources, theirs, ours)


def score_terms(
    lists: Iterable[NBestList], translations: Sequence[str], baseline: str | None
) -> TermScore | None:
    """Count the terms met, or return None without a glossary. `baseline` is a pool's system."""
    required = theirs = ours = 0
    for nbest, text in zip(lists, translations, strict=True):
        if REQUIRED_TERMS not in nbest.extra:
            return None
        check = TermCheck(nbest)
        required += len(check.terms)
        theirs += len(check.missed(_baseline_text(nbest, baseline)))
        ours += len(check.missed(text))
    return TermScore(required, required - theirs, required - ours)


def _baseline_text(nbest: NBestList, system: str | None) -> str:
    if system:
        return next((each.text for each in nbest.hypotheses if each.system == system), "")
    return nbest.hypotheses[nbest.decoder_pick].text if nbest.hypotheses else ""


def score_risks(
    lists: Iterable[NBestList],
    picks: Sequence[tuple[str, float | None]],
    model: RiskModel,
    metric: Metric,
    seed: int,
) -> RiskScore | None:
    """Judge the risks in `picks`, which has each list's translation and its risk.

    Return None if no pick has both a risk and a score.
    """
    rows, units = [], []
    for line, (nbest, (text, risk)) in enumerate(zip(lists, picks, strict=True)):
        known = [h for h in nbest.hypotheses if h.text.split() == text.split()]
        alone = replace(nbest, hypotheses=known[:1] or [Hypothesis(text)])
        if risk is not None and metric.judged(alone):
            rows.append((risk, metric.sentence_scores(metric.statistics(alone))[0]))
            units.append(unit_of(nbest, line))
    if not rows:
        return None
    risks, scores = np.array(rows).T
    is_bad = metric.sign * scores <= metric.sign * model.bad_at
    counts = [
        (limit, int((risks <= limit).sum()), int(is_bad[risks <= limit].sum())) for limit in _LIMITS
    ]
    safer = is_bad[np.argsort(risks, kind="stable")[: (len(risks) + 1) // 2]]
    auc = area_under_curve(risks, is_bad), auc_interval(risks, is_bad, numbered(units), seed)
    return RiskScore(
        model.metric,
        model.bad_at,
        [row for row in counts if row[1]],
        float(risks.mean()),
        *auc,
        float(safer.mean()),
    )
