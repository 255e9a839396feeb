"""`evaluate` and `inspect_lists`"""

import logging
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

from fairseq_ext.api.arguments import collect, first_list
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.evaluation.comparing import Comparer
from fairseq_ext.evaluation.inspection import Inspection, count_and_compare
from fairseq_ext.evaluation.result import Evaluation, opponent
from fairseq_ext.evaluation.shipping import score_risks, score_terms
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.scorer import Lists, Progress, ScoringOptions, no_progress
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.text.unicode_forms import Forms
from fairseq_ext.tuning.checks import SAMPLE_LISTS, fingerprint, warn_of_faults
from fairseq_ext.tuning.columns import SYSTEM
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.metrics.overlap import Ter
from fairseq_ext.tuning.metrics.scripts import tokenizer_for
from fairseq_ext.tuning.pools import pool_systems, renamed_systems
from fairseq_ext.weights import Weights

logger = logging.getLogger(__name__)

# TER is left out if it would take both this long in all, and this long for each translation.
_LONGEST_TER_SECONDS, _SLOWEST_TER_SECONDS = 10, 0.04
_NO_TER = (
    "TER is left out, since it would take minutes on texts this long. --metrics ter asks for it."
)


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
    """The settings of `evaluate`. `is_checked` says that the lists' faults have been reported."""

    metric: str
    metrics: Sequence[str] | None
    tokenize: str | None
    baseline: str | None
    weights: Weights | StrPath | None
    picked_by: Sequence[str] | None
    seed: int
    options: ScoringOptions | None
    is_checked: bool = False


def evaluate_several(
    lists: Iterable[NBestList],
    outputs: Sequence[Sequence[str]],
    judging: Judging,
    progress: Progress,
    risks: Sequence[Sequence[float | None] | None] = (),
) -> list[Evaluation]:
    """`evaluate` for each set of translations, with one pass over the lists."""
    collected, baseline, metrics, notes = collect(lists), judging.baseline, judging.metrics, []
    for translations in outputs:
        _check_translations(translations, len(collected))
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
    outputs = [_in_form_of_lists(translations, collected) for translations in outputs]
    if metrics is None:
        metrics = ["bleu", "chrf", "ter"] if first_list(collected).references else []
        if metrics and judging.metric != "ter" and _ter_is_slow(collected, judging.tokenize):
            metrics, notes = metrics[:-1], [*notes, _NO_TER]
    by_name = {name.partition("=")[0]: name for name in [judging.metric, *metrics, judging.metric]}
    loaded = [load_metric(name, judging.tokenize, judging.options) for name in by_name.values()]
    if not judging.is_checked:
        warn_of_faults(collected, list(by_name), judging.tokenize)
    loaded[0].prepare(collected, progress)
    for learned in (each for each in loaded if each.is_learned):
        rows = zip(collected, *outputs, strict=True)
        learned.prepare([_with_picks(nbest, texts) for nbest, *texts in rows], progress)
    if any(each.is_given for each in loaded[1:]):
        raise InputError("target scores can only give the verdict", "Leave `file` out of --metrics")
    shown = progress(collected, "metrics", len(collected))
    results = Comparer(loaded, systems, baseline, judging.seed).compare(shown, outputs, pickers)
    for result, texts, own in zip_longest(results, outputs, risks):
        result.notes += notes
        result.terms = score_terms(collected, texts, result.baseline)
        if result.terms:
            result.verdict += f" {result.terms.describe(opponent(result))}"
        if own and weights and weights.risk:
            if len(own) != len(texts):
                raise InputError("there are not as many risks as translations", "Give one for each")
            name = weights.risk.metric
            target = next((each for each in loaded if each.name == name), None)
            if target is None and first_list(collected).references and not METRICS[name].is_learned:
                target = load_metric(name, judging.tokenize)
            if target:
                result.risk = score_risks(
                    collected,
                    list(zip(texts, own, strict=True)),
                    weights.risk,
                    target,
                    judging.seed,
                )
    return results


def _in_form_of_lists(translations: Sequence[str], lists: Lists) -> Sequence[str]:
    """Translations in another Unicode form than the references would match none of their words."""
    references = (text for nbest in islice(lists, SAMPLE_LISTS) for text in nbest.references)
    own, wanted = Forms.of(translations).usual, Forms.of(references).usual
    if own is None or wanted is None or own == wanted:
        return translations
    logger.info(f"The translations are normalized to {wanted}, the Unicode form of the references.")
    return [unicodedata.normalize(wanted, text) for text in translations]


def _with_picks(nbest: NBestList, texts: list[str]) -> NBestList:
    decoders = nbest.hypotheses[nbest.decoder_pick :][:1]
    return replace(nbest, hypotheses=[*decoders, *map(Hypothesis, texts)])


def _check_translations(translations: Sequence[str], lists: int) -> None:
    if isinstance(translations, str) or not all(isinstance(text, str) for text in translations):
        raise InputError("the translations are not a list of strings", "Give one for each list")
    if len(translations) != lists:
        cause = f"there are {len(translations):,} translations for {lists:,} lists"
        raise InputError(cause, "Give one for each list")


def _baseline_of(weights: Weights, systems: Sequence[str]) -> str | None:
    if not isinstance(name := weights.tuning.get("baseline"), str):
        return None
    name = renamed_systems(weights.columns, systems).get(SYSTEM + name, name).removeprefix(SYSTEM)
    check_known("system", name, systems)
    return name


def _pickers(weights: Weights | None, picked_by: Sequence[str] | None) -> set[str] | None:
    """The metrics that helped to pick. Learned ones share their faults, so one stands for all."""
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


def _ter_is_slow(lists: Lists, tokenize: str | None) -> bool:
    ter, step = Ter(tokenize), len(lists) // 500 + 1
    sample = [nbest.references for index, nbest in enumerate(lists) if index % step == 0]
    each = sum(ter.seconds(text) for references in sample for text in references) / len(sample)
    return each > _SLOWEST_TER_SECONDS and 3 * each * len(lists) > _LONGEST_TER_SECONDS


def inspect_lists(
    lists: Iterable[NBestList],
    *,
    metric: str | None = None,
    tokenize: str | None = None,
    baseline: str | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Inspection:
    """What the lists hold, and the headroom in `metric`, which is BLEU if they have references."""
    collected, target = collect(lists), None
    if metric or first_list(collected).references:
        tokenize = tokenize or tokenizer_for(collected)
        target = load_metric(metric or "bleu", tokenize, options)
        warn_of_faults(collected, [target.name], tokenize)
        target.prepare(collected, progress)
    systems = pool_systems(collected, baseline)
    shown = progress(collected, "lists", len(collected))
    return count_and_compare(shown, target, systems, baseline)
