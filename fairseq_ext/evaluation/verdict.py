"""What an evaluation shows, in words."""

from collections.abc import Collection, Sequence

from fairseq_ext.evaluation.result import Evaluation, opponent
from fairseq_ext.evaluation.significance import SIGNIFICANCE_LEVEL, describe_p
from fairseq_ext.tuning.metrics import format_score, unit
from fairseq_ext.tuning.metrics.base import Metric


def verdict(result: Evaluation, metrics: Sequence[Metric], pickers: Collection[str] | None) -> str:
    """Say whether the translations beat the baseline, and whether that may be chance.

    `pickers` names the metrics that helped to pick the translations, if that is known.
    """
    if result.unfair:
        return f"No verdict, since the difference is not that of reranking: {result.unfair}."
    if not result.changes and not result.unjudged:
        return f"Nothing was gained or lost: every translation is that of {opponent(result)}."
    judge = metrics[0]
    amount, direction, p = _difference(result, judge)
    if not result.is_testable:
        units = "sentences" if result.documents is None else "sentences or documents"
        return f"Too few {units} to tell whether the difference of {amount} is more than chance."
    if result.p_value >= SIGNIFICANCE_LEVEL:
        sentences = [
            f"No clear difference from {opponent(result)}: {amount} {direction} "
            f"may be chance ({p})."
        ]
    else:
        sentences = [
            f"The translations are {direction} than {opponent(result)}'s by {amount}, "
            f"which is unlikely to be chance ({p})."
        ]
    if direction == "better":
        worse = [
            metric.label
            for metric in metrics
            if _difference(result, metric)[1] == "worse"
            and result.comparisons[metric.name].p_value < SIGNIFICANCE_LEVEL
        ]
        if worse:
            sentences.append(f"But they are clearly worse in {' and '.join(worse)}.")
        sentences += _on_bias(result, metrics, pickers)
    return " ".join(sentences)


def _difference(result: Evaluation, metric: Metric) -> tuple[str, str, str]:
    comparison = result.comparisons[metric.name]
    amount = f"{format_score(abs(comparison.difference), metric.name)} {unit(metric.name)}"
    direction = "better" if metric.sign * comparison.difference > 0 else "worse"
    return amount, direction, describe_p(comparison.p_value)


def _on_bias(
    result: Evaluation, metrics: Sequence[Metric], pickers: Collection[str] | None
) -> list[str]:
    """Warn if the judging metric helped to pick, and so overrates (Kovacs et al., 2024)."""
    judge = metrics[0]
    if pickers is None:
        advice = "If it or a similar metric helped to pick them, it overrates them: say so with"
        return [f"{advice} --weights or --picked-by."] if judge.is_learned else []

    def has_picked(metric: Metric) -> bool:
        return any(part in pickers for part in metric.name.split("+"))

    if judge.is_given or not has_picked(judge):
        return []
    who = f"{judge.label} or a metric like it" if judge.is_learned else judge.label
    bias = f"{who} also helped to pick them, and so overrates them."
    for metric in metrics[1:]:
        if not has_picked(metric):
            amount, direction, p = _difference(result, metric)
            return [
                bias,
                f"{metric.label} did not, and finds them {amount.split()[0]} {direction} ({p}).",
            ]
    return [bias, "No metric here is free of that: add one with --metrics."]
