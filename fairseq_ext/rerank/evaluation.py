"""Translations beside the decoder's and the oracle's picks, and the verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.rerank.metrics import METRICS
from fairseq_ext.rerank.metrics.base import Metric
from fairseq_ext.rerank.oracle import OracleCurve, decoder_order

SIGNIFICANCE_LEVEL = 0.05
RESAMPLES = 1000
_DRAWS_AT_ONCE = 2_000_000
_FEWEST_SENTENCES = 10  # Resampling fewer shows too little of what chance can do.


@dataclass(frozen=True)
class Comparison:
    """Translations against the decoder in one metric. Intervals hold 95% of the resamples."""

    difference: float
    p_value: float
    difference_interval: tuple[float, float]
    decoder_interval: tuple[float, float]
    translations_interval: tuple[float, float]


@dataclass(frozen=True)
class Change:
    """A sentence where the translation is not the decoder's. A positive `gain` is better."""

    line: int
    source: str | None
    reference: str | None
    decoder: str
    translation: str
    gain: float


@dataclass
class Evaluation:
    """Scores, signatures and comparisons are by metric name. `metric` judges and picks the oracle.

    `ranks` counts the translations by their place in the decoder's order, from 1; 0 stands for
    those that are not in their list. `changes` run from the biggest win to the biggest loss.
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

    @property
    def p_value(self) -> float:
        return self.comparisons[self.metric].p_value

    @property
    def gap_closed(self) -> float | None:
        """The share of the way from the decoder to the oracle; None if there is no gap."""
        gap = self.oracle[self.metric] - self.decoder[self.metric]
        return self.comparisons[self.metric].difference / gap + 0.0 if abs(gap) > 1e-9 else None

    @property
    def is_testable(self) -> bool:
        return self.sentences >= _FEWEST_SENTENCES

    def describe_gap(self) -> str:
        if self.gap_closed is None:
            return "The oracle is no better than the decoder."
        share = f"{self.gap_closed:.0%}" if self.gap_closed > 0 else "none"
        return f"They close {share} of the {self.labels[self.metric]} gap to the oracle."

    def describe_gain(self, change: Change) -> str:
        label = self.labels[self.metric]
        if not change.gain:
            return f"the same {label}"
        amount = format_score(abs(change.gain), self.metric)
        return f"{amount} {label} {'better' if change.gain > 0 else 'worse'}"

    def to_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        record = asdict(replace(self, changes=[]))
        del record["changes"], record["labels"]
        extras = {"changed": len(self.changes), "gap_closed": self.gap_closed}
        return {**record, **extras, "p_value": self.p_value}


def compare(
    lists: Iterable[NBestList],
    translations: Iterable[str],
    metric: Metric,
    others: Sequence[Metric],
    *,
    seed: int = 1,
) -> Evaluation:
    """`others` are reported beside `metric`, for the same three choices."""
    metrics = [metric, *others]
    rows: list[list[np.ndarray]] = [[] for _ in metrics]  # [decoder, translation, oracle] each
    curve, changes = OracleCurve(metric), []
    ranks: Counter[int] = Counter()
    reference_counts = set()
    for line, (nbest, text) in enumerate(zip(lists, translations, strict=True), 1):
        statistics = metric.choice_statistics(nbest)
        hypotheses = nbest.hypotheses or [Hypothesis("")]
        decoder, oracle = nbest.decoder_pick, curve.add(nbest, statistics)
        rank, pick = _find(nbest, text)
        ranks[rank] += 1
        three = replace(
            nbest, hypotheses=[hypotheses[decoder], Hypothesis(text), hypotheses[oracle]]
        )
        if rank:
            rows[0].append(statistics[[decoder, pick, oracle]])
        elif metric.needs_references:
            rows[0].append(metric.statistics(three))
        else:
            raise InputError(
                f"translation {line} is not in its list, so it has no score",
                "Evaluate the output of `rerank` on the same lists",
            )
        for other, other_rows in zip(others, rows[1:], strict=True):
            other_rows.append(other.statistics(three))
        if rank != 1:
            before, after, _ = metric.sign * metric.sentence_scores(rows[0][-1])
            reference = nbest.references[0] if nbest.references else None
            gain = float(after - before)
            changes.append(Change(line, nbest.source, reference, three.texts[0], text, gain))
        reference_counts.add(len(nbest.references))

    result = Evaluation(metric.name, len(rows[0]), oracle_curve=curve.scores())
    result.ranks = dict(sorted(ranks.items()))
    result.changes = sorted(changes, key=lambda change: -change.gain)
    references = reference_counts.pop() if len(reference_counts) == 1 else -1
    for each, table in zip(metrics, map(np.array, rows), strict=True):
        name = each.name
        scores = each.scores(table.sum(0)).tolist()
        result.decoder[name], result.translations[name], result.oracle[name] = scores
        result.labels[name], result.signatures[name] = each.label, each.signature(references)
        result.comparisons[name] = paired_bootstrap(each, table[:, 0], table[:, 1], seed=seed)
    result.verdict = _verdict(result, metrics)
    return result


def paired_bootstrap(
    metric: Metric, decoder: np.ndarray, translations: np.ndarray, *, seed: int = 1
) -> Comparison:
    """Koehn (2004), with a two-sided p-value. Both arrays are [sentences, metric.width]."""
    generator, count = np.random.default_rng(seed), len(decoder)
    step = max(1, _DRAWS_AT_ONCE // count)
    blocks = []
    for start in range(0, RESAMPLES, step):
        draws = generator.integers(count, size=(min(step, RESAMPLES - start), count))
        times = np.array([np.bincount(draw, minlength=count) for draw in draws], dtype=float)
        blocks.append([metric.scores(times @ decoder), metric.scores(times @ translations)])
    before, after = np.concatenate(blocks, axis=1)
    difference = metric.score(translations.sum(0)) - metric.score(decoder.sum(0))
    # Moved to a mean of 0, the resampled differences show what chance alone would give.
    by_chance = np.abs(after - before - (after - before).mean())
    p_value = (1 + int((by_chance >= abs(difference) - 1e-12).sum())) / (1 + RESAMPLES)
    return Comparison(
        difference, p_value, _interval(after - before), _interval(before), _interval(after)
    )


def _interval(scores: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(scores, [2.5, 97.5])
    return float(low), float(high)


def _find(nbest: NBestList, text: str) -> tuple[int, int]:
    """The rank from 1 and the index of a translation in its list, or rank 0."""
    words, texts = text.split(), nbest.texts or [""]
    for rank, index in enumerate(decoder_order(nbest), 1):
        if texts[index].split() == words:
            return rank, index
    return 0, 0


def describe_p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _verdict(result: Evaluation, metrics: Sequence[Metric]) -> str:
    if not result.changes:
        return "The translations are the decoder's own picks: nothing changed."
    gains = [metric.sign * result.comparisons[metric.name].difference for metric in metrics]
    amount = f"{format_score(abs(gains[0]), result.metric)} {metrics[0].label}"
    direction, p = "better" if gains[0] > 0 else "worse", describe_p(result.p_value)
    if not result.is_testable:
        return f"Too few sentences to tell whether the difference of {amount} is more than chance."
    if result.p_value >= SIGNIFICANCE_LEVEL:
        verdict = f"No clear difference from the decoder: {amount} {direction} may be chance ({p})."
    else:
        verdict = (
            f"The translations are {direction} than the decoder's by {amount}, "
            f"which is unlikely to be chance ({p})."
        )
    worse = [
        metric.label
        for metric, gain in zip(metrics, gains, strict=True)
        if gain < 0 < gains[0] and result.comparisons[metric.name].p_value < SIGNIFICANCE_LEVEL
    ]
    return f"{verdict} But they are clearly worse in {' and '.join(worse)}." if worse else verdict


def format_score(score: float, metric: str, sign: str = "") -> str:
    return f"{score:{sign}.{METRICS[metric].digits}f}"
