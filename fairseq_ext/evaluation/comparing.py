"""Scoring translations beside the baseline's and the oracle's picks."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairseq_ext.errors import InputError, counted
from fairseq_ext.evaluation.oracle import OracleCurve
from fairseq_ext.evaluation.result import Change, DomainScore, Evaluation
from fairseq_ext.evaluation.significance import compare_statistics
from fairseq_ext.evaluation.verdict import verdict
from fairseq_ext.lists.nbest import SAMPLED, Hypothesis, NBestList, decoder_order, real_references
from fairseq_ext.text.styles import bare, style_difference
from fairseq_ext.tuning import pools
from fairseq_ext.tuning.checks import SAMPLE_LISTS
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.resampling import numbered, shown_domains, unit_of

_REPROCESSED_SHARE, _SAMPLED_SHARE = 0.2, 0.25


@dataclass(frozen=True)
class Measured:
    """A list in the baseline's order, and the statistics of those hypotheses that have a score."""

    nbest: NBestList
    judged: list[int]
    statistics: np.ndarray


def measure(nbest: NBestList, metric: Metric) -> Measured:
    judged = metric.judged(nbest)
    own = replace(nbest, hypotheses=[nbest.hypotheses[index] for index in judged])
    return Measured(nbest, judged, metric.choice_statistics(own))


def measure_pool(
    lists: Iterable[NBestList], metric: Metric, baseline: str | None
) -> tuple[list[Measured], dict[str, pools.SystemScore], str]:
    """Return the lists with the baseline first, each system's score, and the baseline's name.

    The best system is the baseline unless one is named.
    """
    measured = [measure(pools.reordered(n, pools.pool_order(n)), metric) for n in lists]
    systems = (([m.nbest.hypotheses[i].system for i in m.judged], m.statistics) for m in measured)
    scores = pools.score_systems(systems, metric)
    baseline = baseline or next(iter(scores))
    return [_with_first(item, baseline) for item in measured], scores, baseline


def _with_first(item: Measured, system: str) -> Measured:
    order = pools.pool_order(item.nbest, system)
    rows = {index: row for row, index in enumerate(item.judged)}
    judged = [place for place, index in enumerate(order) if index in rows]
    statistics = item.statistics[[rows[order[place]] for place in judged] or [0]]
    return Measured(pools.reordered(item.nbest, order), judged, statistics)


def has_baseline(item: Measured, metric: Metric, baseline: str | None) -> bool:
    """Whether the baseline's text is there and has a score. An empty translation is a text too."""
    nbest = item.nbest
    if not nbest.hypotheses:
        return not metric.is_given
    pick = nbest.decoder_pick
    return pick in item.judged and baseline in (None, nbest.hypotheses[pick].system)


@dataclass
class _Tally:
    """What is gathered for one set of translations."""

    rows: list[list[np.ndarray]]  # For each metric and sentence: [baseline, translation, oracle]
    is_judged: list[bool] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    ranks: Counter[int] = field(default_factory=Counter)
    picked: Counter[str] = field(default_factory=Counter)
    outside: list[tuple[str, str]] = field(default_factory=list)  # A sample, with the baseline's.
    reprocessed: int = 0


class Comparer:
    """Scores the baseline, the translations and the oracle. The first metric gives the verdict.

    `stand_in` names the model of ours that wrote the lists, if they are not the user's.
    """

    def __init__(
        self,
        metrics: Sequence[Metric],
        systems: Sequence[str],
        baseline: str | None,
        seed: int,
        stand_in: str | None = None,
    ) -> None:
        self.stand_in = stand_in
        self.metrics, self.metric, self.seed = metrics, metrics[0], seed
        self.systems, self.baseline, self._is_named = systems, baseline, baseline is not None
        self._system_scores: dict[str, pools.SystemScore] = {}
        self._curve = OracleCurve(self.metric)
        self._units: list[Hashable] = []
        self._domains: list[str | None] = []
        self._reference_counts: set[int] = set()
        self._kinds: Counter[str] = Counter()

    def compare(
        self,
        lists: Iterable[NBestList],
        outputs: Sequence[Sequence[str]],
        pickers: Collection[str] | None,
    ) -> list[Evaluation]:
        measured: Iterable[Measured] = (measure(nbest, self.metric) for nbest in lists)
        if self.systems:
            measured, self._system_scores, self.baseline = measure_pool(
                lists, self.metric, self.baseline
            )
        tallies = [_Tally([[] for _ in self.metrics]) for _ in outputs]
        for line, (item, *texts) in enumerate(zip(measured, *outputs, strict=True), 1):
            self._add(item, line, texts, tallies)
        results = [self._result(tally) for tally in tallies]
        for result in results:
            result.verdict = " ".join(
                [verdict(result, self.metrics, pickers), *self._on_baseline()]
            )
        return results

    def _add(self, item: Measured, line: int, texts: list[str], tallies: list[_Tally]) -> None:
        nbest, metric = item.nbest, self.metric
        self._units.append(unit_of(nbest, line))
        self._domains.append(nbest.domain)
        self._reference_counts.add(len(real_references(nbest)))
        self._kinds[_kind_of_list(nbest)] += 1
        hypotheses, first = nbest.hypotheses or [Hypothesis("")], nbest.decoder_pick
        rows = dict(zip(item.judged or [0], item.statistics, strict=True))
        oracle, is_judged = first, has_baseline(item, metric, self.baseline)
        if is_judged:
            judged = replace(nbest, hypotheses=[nbest.hypotheses[i] for i in item.judged])
            oracle = (item.judged or [0])[self._curve.add(judged, item.statistics)]
        shown = replace(
            nbest, hypotheses=[hypotheses[first], hypotheses[oracle], *map(Hypothesis, texts)]
        )
        others = [other.statistics(shown) for other in self.metrics[1:]]

        for place, (text, tally) in enumerate(zip(texts, tallies, strict=True), 2):
            rank, pick = _find(nbest, text)
            tally.ranks[rank] += 1
            tally.picked.update(pools.writer_of(nbest, text))
            for statistics, other_rows in zip(others, tally.rows[1:], strict=True):
                other_rows.append(statistics[[0, place, 1]])
            own: np.ndarray | None
            if not rank:
                own = self._outside(nbest, text, line, tally)
            else:
                own = rows.get(pick) if item.judged or not nbest.hypotheses else None
            tally.is_judged.append(is_judged and own is not None)
            if not is_judged or own is None:
                continue
            tally.rows[0].append(np.stack([rows[first], own, rows[oracle]]))
            if rank != 1:
                before, after, _ = metric.sign * metric.sentence_scores(tally.rows[0][-1])
                reference = next(iter(real_references(nbest)), None)
                gain = float(after - before)
                tally.changes.append(
                    Change(line, nbest.source, reference, shown.texts[0], text, gain)
                )

    def _outside(self, nbest: NBestList, text: str, line: int, tally: _Tally) -> np.ndarray:
        """Return the statistics of a translation that is not in its list."""
        if self.metric.is_given:
            raise InputError(
                f"translation {line} is not in its list, so it has no score",
                "Evaluate the output of `rerank` on the same lists",
            )
        tally.reprocessed += bare(text) in map(bare, nbest.texts)
        if len(tally.outside) < SAMPLE_LISTS and nbest.hypotheses:
            tally.outside.append((nbest.hypotheses[nbest.decoder_pick].text, text))
        return self.metric.statistics(replace(nbest, hypotheses=[Hypothesis(text)]))[0]

    def _result(self, tally: _Tally) -> Evaluation:
        is_judged, units = np.array(tally.is_judged), numbered(self._units)
        if not is_judged.any():
            cause = "no list has a score for both the translation and the baseline"
            raise InputError(cause, "Give more target scores, or another --baseline")
        result = Evaluation(self.metric.name, len(units), oracle_curve=self._curve.scores())
        result.ranks = dict(sorted(tally.ranks.items()))
        result.changes = sorted(tally.changes, key=lambda change: -change.gain)
        result.baseline, result.stand_in = self.baseline, self.stand_in
        # Both sides are then our own output, so a difference in style is one that training made.
        result.unfair = None if self.stand_in else _unfairness(tally, len(units))
        result.systems = pools.with_picks(self._system_scores, self.systems, tally.picked)
        if not all(isinstance(unit, int) for unit in self._units):
            result.documents = len(set(units[is_judged]))
        references = min(self._reference_counts) if len(self._reference_counts) == 1 else -1
        for metric, table in zip(self.metrics, map(np.array, tally.rows), strict=True):
            name, own = metric.name, units[is_judged] if metric is self.metric else units
            scores = metric.scores(table.sum(0)).tolist()
            result.decoder[name], result.translations[name], result.oracle[name] = scores
            result.labels[name] = metric.label
            result.signatures[name] = metric.signature(references)
            result.comparisons[name] = compare_statistics(
                metric, table[:, 0], table[:, 1], own, seed=self.seed
            )
        result.domains = dict(self._by_domain(np.array(tally.rows[0]), units, is_judged))
        result.unjudged = int((~is_judged).sum())
        if result.unjudged:
            result.notes.append(
                f"The {self.metric.label} leaves out {counted(result.unjudged, 'sentence')}, "
                "where the translation or the baseline has none."
            )
        return result

    def _by_domain(
        self, table: np.ndarray, units: np.ndarray, is_judged: np.ndarray
    ) -> Iterator[tuple[str, DomainScore]]:
        domains, metric = np.array(self._domains, dtype=object)[is_judged], self.metric
        for domain in shown_domains(domains):
            rows, own = table[domains == domain], units[is_judged][domains == domain]
            p_value = compare_statistics(
                metric, rows[:, 0], rows[:, 1], own, seed=self.seed
            ).p_value
            before, after, _ = metric.scores(rows.sum(0)).tolist()
            yield domain, DomainScore(len(rows), before, after, p_value)

    def _on_baseline(self) -> list[str]:
        """Say what the baseline is, unless it is what everyone would assume: the best of a beam."""
        if self.systems:
            chosen = f"The baseline is the best single system on these lists, {self.baseline}."
            return [] if self._is_named else [chosen]
        total = self._kinds.total()
        if 2 * self._kinds["unscored"] > total:
            return [
                "The lists have no scores, so the baseline is the first hypothesis of each: of "
                "samples, the first sample."
            ]
        if self._kinds["samples"] >= _SAMPLED_SHARE * total:
            return [
                "The lists look like samples, so the baseline is the likeliest sample of each, "
                "which a beam search may beat."
            ]
        return []


def with_oracle_of(
    result: Evaluation,
    lists: Iterable[NBestList],
    translations: Sequence[str],
    metrics: Sequence[Metric],
) -> Evaluation:
    """Return the result with the oracle and the ranks of the lists that the picks came from."""
    judge, curve = metrics[0], OracleCurve(metrics[0])
    sums = [np.zeros(metric.width) for metric in metrics]
    ranks: Counter[int] = Counter()
    for nbest, text in zip(lists, translations, strict=True):
        ranks[_find(nbest, text)[0]] += 1
        best = curve.add(nbest, judge.choice_statistics(nbest))
        alone = replace(nbest, hypotheses=[(nbest.hypotheses or [Hypothesis("")])[best]])
        for total, metric in zip(sums, metrics, strict=True):
            total += metric.statistics(alone)[0]
    oracle = {each.name: each.score(total) for each, total in zip(metrics, sums, strict=True)}
    by_rank = dict(sorted(ranks.items()))
    return replace(result, oracle=oracle, oracle_curve=curve.scores(), ranks=by_rank)


def _kind_of_list(nbest: NBestList) -> str:
    """Tell a beam from samples: a beam is sorted, and holds no text twice with one score."""
    pairs = [(hypothesis.text, hypothesis.score) for hypothesis in nbest.hypotheses]
    if len(pairs) < 2:
        return "single"
    if any(score is None for _, score in pairs):
        return "unscored"
    is_marked = all(nbest.extra.get(key) == value for key, value in SAMPLED.items())
    return "samples" if is_marked or nbest.decoder_pick or len(set(pairs)) < len(pairs) else "beam"


def _unfairness(tally: _Tally, sentences: int) -> str | None:
    if len(tally.outside) < _REPROCESSED_SHARE * min(sentences, SAMPLE_LISTS):
        return None
    hypotheses, translations = zip(*tally.outside, strict=True)
    if difference := style_difference({"hypotheses": hypotheses, "translations": translations}):
        return f"{difference}, and evaluate again"
    if tally.reprocessed >= _REPROCESSED_SHARE * sentences:
        return (
            f"{tally.reprocessed:,} translations are hypotheses with other spaces, case or marks. "
            "Process the lists in the same way, and evaluate again"
        )
    return None


def _find(nbest: NBestList, text: str) -> tuple[int, int]:
    """Return the rank from 1 and the index of a translation in its list, or rank 0."""
    words, texts = text.split(), nbest.texts or [""]
    for rank, index in enumerate(decoder_order(nbest) or [0], 1):
        if texts[index].split() == words:
            return rank, index
    return 0, 0
