"""What tuned weights do besides raising their target, and the warnings that follow from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairseq_ext.lists.nbest import with_filled_references
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.text.words import split_words
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.tuner import Fit
from fairseq_ext.tuning.tuning_set import TuningSet

SideEffects = dict[str, dict[str, float]]
_NOTABLE_LOSS = 0.05
MAY_BE_CHANCE = (
    "What reranking gains on the validation split may be chance. "
    "The weights can be used, and more sentences there would tell whether they help."
)


def side_effects(lists: Lists, data: TuningSet, fit: Fit, metrics: Sequence[Metric]) -> SideEffects:
    """Score the baseline's picks and the tuned ones in each metric, and count their `words`."""
    sums = [np.zeros((2, metric.width)) for metric in metrics]
    words = np.zeros(2, dtype=int)
    picks = dict(zip(data.lines.tolist(), data.places[fit.rows].T, strict=True))
    for line, nbest in enumerate(lists):
        if line not in picks:
            continue
        pair = replace(
            nbest, hypotheses=[nbest.hypotheses[i] for i in picks[line] if nbest.hypotheses]
        )
        words += [len(split_words(text)) for text in pair.texts] or 0
        if filled := with_filled_references(pair):
            for total, metric in zip(sums, metrics, strict=True):
                total += metric.choice_statistics(filled)
    pairs = {m.name: m.scores(total).tolist() for m, total in zip(metrics, sums, strict=True)}
    pairs["words"] = words.tolist()
    return {name: {"decoder": old, "tuned": new} for name, (old, new) in pairs.items()}


def warnings(metric: Metric, fit: Fit, effects: SideEffects) -> list[str]:
    found = list(fit.notes)
    if metric.sign * (fit.tuned - fit.decoder) <= 0:
        return found
    for name, scores in effects.items():
        # People and learned metrics often prefer what overlaps less, which is no fault.
        is_alike = not (metric.is_given or metric.is_learned)
        if (
            name != "words"
            and is_alike
            and (cost := scores["decoder"] - scores["tuned"]) > _NOTABLE_LOSS
        ):
            loss = f"The gain in {metric.label} costs {cost:.2f} {get_metric(name).label}."
            remedy = " --metric bleu+chrf weighs both." if metric.name in ("bleu", "chrf") else ""
            found.append(loss + remedy)
    if fit.held_out is None:
        found.append("There are too few lists to tell whether the gain will hold.")
    elif fit.held_out.interval[0] <= 0 <= fit.held_out.interval[1]:
        found.append(MAY_BE_CHANCE)
    return found
