"""`evaluate`, `inspect_lists` and surveys, which load the models that `evaluation/` judges by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from fairseq_ext.api.arguments import collect, first_list
from fairseq_ext.api.picking import Reranker
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.evaluation.comparing import Comparer, with_oracle_of
from fairseq_ext.evaluation.inspection import Inspection, count_and_compare
from fairseq_ext.evaluation.preparing import (
    check_translations,
    default_metrics,
    in_form_of_lists,
    prepare_metrics,
)
from fairseq_ext.evaluation.result import Evaluation, opponent
from fairseq_ext.evaluation.shipping import score_markup, score_risks, score_terms
from fairseq_ext.evaluation.surveying import Survey
from fairseq_ext.features.learned import MAX_EXACT_HYPOTHESES
from fairseq_ext.features.mbr import OverlapMbr
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Lists, Progress, ScoringOptions, no_progress
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.tuning.checks import fingerprint, warn_of_faults
from fairseq_ext.tuning.columns import SYSTEM
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.scripts import tokenizer_for
from fairseq_ext.tuning.pools import pool_systems, renamed_systems
from fairseq_ext.weights import Weights


def evaluate(
    lists: Iterable[NBestList],
    translations: Sequence[str],
    *,
    metric: str = "bleu",
    metrics: Sequence[str] | None = None,
    tokenize: str | None = None,
    baseline: str | None = None,
    weights: Weights | StrPath | None = None,
    picked_by: Sequence[str] | None = None,
    risks: Sequence[float | None] | None = None,
    seed: int = 1,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Compare one translation for each list with the baseline's and the oracle's picks.

    `metric` chooses the oracle's picks and gives the verdict, and `metrics` stand beside it: by
    default BLEU, chrF and TER. A learned one may name its model, as `comet=MODEL`. In a pool the
    baseline is the system `baseline`, or that of the `weights` which picked the translations, or
    else the best one. The weights, or `picked_by`, also tell which metrics took part in picking.
    `risks` are those that the weights gave the translations, which are then judged too.
    """
    judging = Judging(metric, metrics, tokenize, baseline, weights, picked_by, seed, options)
    return evaluate_several(lists, [translations], judging, progress, [risks])[0]


@dataclass(frozen=True)
class Judging:
    """The settings of `evaluate`.

    `is_checked` says that the lists' faults have been reported. `stand_in` names the model of ours
    that wrote the lists. `candidates` are the lists that the first set of translations was picked
    from, where those are not the baseline's: the oracle then picks from them too.
    """

    metric: str
    metrics: Sequence[str] | None
    tokenize: str | None
    baseline: str | None
    weights: Weights | StrPath | None
    picked_by: Sequence[str] | None
    seed: int
    options: ScoringOptions | None
    is_checked: bool = False
    stand_in: str | None = None
    candidates: Lists | None = None


def evaluate_several(
    lists: Iterable[NBestList],
    outputs: Sequence[Sequence[str]],
    judging: Judging,
    progress: Progress,
    risks: Sequence[Sequence[float | None] | None] = (),
) -> list[Evaluation]:
    """Evaluate each set of translations, with one pass over the lists."""
    collected, baseline, metrics, notes = collect(lists), judging.baseline, judging.metrics, []
    for translations in outputs:
        check_translations(translations, len(collected))
    systems, weights = pool_systems(collected, baseline), judging.weights
    weights = weights if isinstance(weights, Weights | None) else Weights.load(weights)
    if weights and systems and baseline is None:
        baseline = _baseline_of(weights, systems)
    pickers = _pickers(weights, judging.picked_by)
    tuning = weights.tuning if weights else {}
    tuned_with = tuning.get("tokenize") if isinstance(tuning.get("tokenize"), str) else None
    judging = replace(judging, tokenize=judging.tokenize or tuned_with or tokenizer_for(collected))
    if "fingerprint" in tuning and tuning["fingerprint"] == fingerprint(collected):
        notes.append("The weights were tuned on these very lists, so any gain is overstated.")
    outputs = [in_form_of_lists(translations, collected) for translations in outputs]
    if metrics is None and first_list(collected).references:
        metrics, left_out = default_metrics(collected, judging.metric, judging.tokenize)
        notes += left_out
    names = [judging.metric, *(metrics or ()), judging.metric]
    by_name = {name.partition("=")[0]: name for name in names}
    loaded = [load_metric(name, judging.tokenize, judging.options) for name in by_name.values()]
    if not judging.is_checked:
        warn_of_faults(collected, list(by_name), judging.tokenize)
    prepare_metrics(loaded, collected, outputs, progress)
    shown = progress(collected, "metrics", len(collected))
    comparer = Comparer(loaded, systems, baseline, judging.seed, judging.stand_in)
    results = comparer.compare(shown, outputs, pickers)
    if judging.candidates is not None:
        loaded[0].prepare(judging.candidates, progress)
        results[0] = with_oracle_of(results[0], judging.candidates, outputs[0], loaded)
    for result, texts, own in zip_longest(results, outputs, risks):
        result.notes += notes
        result.markup = score_markup(collected, texts, result.baseline)
        result.terms = score_terms(collected, texts, result.baseline)
        if result.terms:
            result.verdict += f" {result.terms.describe(opponent(result))}"
        if own and weights and (risk := weights.risk):
            if len(own) != len(texts):
                raise InputError("there are not as many risks as translations", "Give one for each")
            if target := _metric_of_risk(risk.metric, loaded, collected, judging.tokenize):
                picks = list(zip(texts, own, strict=True))
                result.risk = score_risks(collected, picks, risk, target, judging.seed)
    return results


def _metric_of_risk(
    name: str, loaded: Sequence[Metric], lists: Lists, tokenize: str | None
) -> Metric | None:
    """Return the metric that the risks were learned for, unless that would load another model."""
    found = next((each for each in loaded if each.name == name), None)
    if found is None and first_list(lists).references and not METRICS[name].is_learned:
        return load_metric(name, tokenize)
    return found


def _baseline_of(weights: Weights, systems: Sequence[str]) -> str | None:
    if not isinstance(name := weights.tuning.get("baseline"), str):
        return None
    name = renamed_systems(weights.columns, systems).get(SYSTEM + name, name).removeprefix(SYSTEM)
    check_known("system", name, systems)
    return name


def _pickers(weights: Weights | None, picked_by: Sequence[str] | None) -> set[str] | None:
    """Return the metrics that helped to pick. Learned ones share faults, so one stands for all."""
    if weights is None and picked_by is None:
        return None
    names = list(picked_by or ())
    learned = {name for name, metric in METRICS.items() if metric.is_learned}
    for name in names:
        check_known("metric", name, METRICS)
    if weights is not None:
        used = (s for s in weights.features if any(map(weights.columns.get, s.columns)))
        names += [spec.feature.metric_name for spec in used]
        # Weights can follow a learned metric's faults, but not references that they never saw.
        names += learned & {str(weights.tuning.get("metric"))}
    parts = {part for name in names for part in name.split("+")}
    return parts | learned if parts & learned else parts


def inspect_lists(
    lists: Iterable[NBestList],
    *,
    metric: str | None = None,
    tokenize: str | None = None,
    baseline: str | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Inspection:
    """Count what the lists hold, and measure their headroom in `metric`, by default BLEU."""
    collected, target = collect(lists), None
    if metric or first_list(collected).references:
        tokenize = tokenize or tokenizer_for(collected)
        target = load_metric(metric or "bleu", tokenize, options)
        warn_of_faults(collected, [target.name], tokenize)
        target.prepare(collected, progress)
    systems = pool_systems(collected, baseline)
    shown = progress(collected, "lists", len(collected))
    return count_and_compare(shown, target, systems, baseline)


def survey_lists(lists: Lists, progress: Progress) -> Survey:
    """Survey the picks that `rerank` makes without weights."""
    survey = start_survey()
    for line, ranking in enumerate(Reranker().rank(lists, progress=progress), 1):
        survey.add(ranking, line)
    return survey


def start_survey(max_risk: float | None = None, *, shows_every_pick: bool = False) -> Survey:
    def mean_chrf(nbest: NBestList) -> np.ndarray:
        is_long = len(nbest.hypotheses) > MAX_EXACT_HYPOTHESES
        return OverlapMbr("chrf", aggregate=is_long).score([nbest])[0]

    return Survey(mean_chrf, max_risk, shows_every_pick)
