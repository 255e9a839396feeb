"""Tuning, and the checks that tell whether its gain will hold on other text."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.rerank.columns import BUILT_IN, DECODER_RANK, DECODER_SCORE, LENGTH, ScoredList
from fairseq_ext.rerank.metrics import get_metric
from fairseq_ext.rerank.metrics.base import Metric
from fairseq_ext.rerank.metrics.from_file import TARGET_COLUMN
from fairseq_ext.rerank.optimizer import Optimizer, TuningSet
from fairseq_ext.rerank.scorer import Lists
from fairseq_ext.rerank.words import split_words

logger = logging.getLogger(__name__)

MAX_COLUMNS = 100
FOLDS = 5
SideEffects = dict[str, dict[str, float]]
_NOTABLE_LOSS = 0.05
_NOTABLE_LENGTH_CHANGE = 0.01


@dataclass
class Fit:
    """Scores are on the tuning lists. `adds` is the held-out gain that is lost without a column."""

    weights: np.ndarray
    decoder: float
    tuned: float
    with_length_alone: float
    cross_validated: float | None = None
    adds: list[float] = field(default_factory=list)


def choose_columns(lists: Lists, computed: Sequence[str], exclude: Sequence[str] = ()) -> list[str]:
    """The decoder's column first, then length, the lists' own columns and the computed ones."""
    has_scores = False
    stored: dict[str, float] = {}
    for nbest in lists:
        for hypothesis in nbest.hypotheses:
            has_scores |= hypothesis.score is not None
            stored |= hypothesis.features
    for name in stored.keys() & BUILT_IN:
        logger.warning(f"The lists' own column {name} is not used: a built-in one has that name.")
    names = list(dict.fromkeys([LENGTH, *stored, *computed]))
    for pattern in exclude:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(
                f"--exclude {pattern} matches no column", f"Choose from {', '.join(names[:30])}"
            )
    left_out = (TARGET_COLUMN, DECODER_SCORE, DECODER_RANK)
    names = [n for n in names if n not in left_out and not any(fnmatchcase(n, p) for p in exclude)]
    if len(names) >= MAX_COLUMNS:
        raise InputError(
            f"the lists have {len(names):,} columns, and tuning takes fewer than {MAX_COLUMNS}",
            "Leave sparse features out with --exclude 'PATTERN*'",
        )
    return [DECODER_SCORE if has_scores else DECODER_RANK, *names]


def tuning_set(scored: Iterable[ScoredList], names: Sequence[str], metric: Metric) -> TuningSet:
    values, statistics = [], []
    for item in scored:
        statistics.append(metric.choice_statistics(item.nbest))
        values.append(item.matrix(names) if item.nbest.hypotheses else np.zeros((1, len(names))))
    sizes = np.array([len(rows) for rows in values])
    return TuningSet(np.concatenate(values), np.concatenate(statistics), sizes)


def fit_weights(
    data: TuningSet,
    names: Sequence[str],
    metric: Metric,
    *,
    seed: int = 1,
    keep_length: bool = False,
) -> Fit:
    """Column 0 must be the decoder's. The result is never below the decoder on `data`."""
    built_in = np.isin(names, BUILT_IN)
    length_column = names.index(LENGTH) if keep_length else None
    prepare = partial(Optimizer, metric=metric, seed=seed, length_column=length_column)
    optimizer, decoder = prepare(data), np.eye(len(names))[0]
    weights = optimizer.fit(optimizer.informative(built_in))
    # The scale is free, and rounding is for the reader. Both come before any score is taken.
    weights = np.array([float(f"{weight:.6g}") for weight in weights / (abs(weights[0]) or 1.0)])
    baseline, tuned = _score(data, metric, decoder), _score(data, metric, weights)
    if metric.sign * tuned <= metric.sign * baseline:
        weights, tuned = decoder, baseline
    fit = Fit(weights, baseline, tuned, _score(data, metric, optimizer.fit(built_in)))
    if len(data.sizes) >= 2 * FOLDS:
        fit.cross_validated, *without = _cross_validate(data, prepare, built_in, metric, seed)
        fit.adds = [metric.sign * (fit.cross_validated - score) + 0.0 for score in without]
    return fit


def _score(data: TuningSet, metric: Metric, weights: np.ndarray) -> float:
    return metric.score(data.statistics[data.picks(weights)].sum(0))


def _cross_validate(
    data: TuningSet,
    prepare: Callable[[TuningSet], Optimizer],
    built_in: np.ndarray,
    metric: Metric,
    seed: int,
) -> list[float]:
    """The score of held-out picks with every column, and then without each in turn."""
    fold_of = np.random.default_rng(seed).permutation(len(data.sizes)) % FOLDS
    sums = np.zeros((1 + len(built_in), metric.width))
    for fold in range(FOLDS):
        optimizer = prepare(data.select(fold_of != fold))
        used = optimizer.informative(built_in)
        full = optimizer.fit(used)
        reduced = [
            optimizer.fit(used & others, start=full) if is_used else full
            for is_used, others in zip(used, ~np.eye(len(used), dtype=bool), strict=True)
        ]
        held_out = data.select(fold_of == fold)
        sums += [held_out.statistics[held_out.picks(w)].sum(0) for w in (full, *reduced)]
    return metric.scores(sums).tolist()


def side_effects(lists: Lists, picks: Iterable[int], metrics: Sequence[Metric]) -> SideEffects:
    """What the tuned picks do besides raising the target, in each metric and in `words`."""
    sums = [np.zeros((2, metric.width)) for metric in metrics]
    words = np.zeros(2, dtype=int)
    for nbest, pick in zip(lists, picks, strict=True):
        both = [nbest.hypotheses[i] for i in (nbest.decoder_pick, pick) if nbest.hypotheses]
        pair = replace(nbest, hypotheses=both)
        for total, metric in zip(sums, metrics, strict=True):
            total += metric.choice_statistics(pair)
        words += [len(split_words(text)) for text in pair.texts] or 0
    pairs = {m.name: m.scores(total).tolist() for m, total in zip(metrics, sums, strict=True)}
    pairs["words"] = words.tolist()
    return {name: {"decoder": old, "tuned": new} for name, (old, new) in pairs.items()}


def warnings(metric: Metric, fit: Fit, effects: SideEffects) -> list[str]:
    gain = metric.sign * (fit.tuned - fit.decoder)
    if gain <= 0:
        return ["No weights beat the decoder on these lists, so the weights keep its choice."]
    found = []
    change = effects["words"]["tuned"] / max(effects["words"]["decoder"], 1) - 1
    if abs(change) >= _NOTABLE_LENGTH_CHANGE:
        share = metric.sign * (fit.with_length_alone - fit.decoder) / gain
        if share >= 0.5:
            found.append(
                f"The gain comes {'wholly' if share > 0.95 else 'mostly'} from length: the output "
                f"is {abs(change):.1%} {'longer' if change > 0 else 'shorter'} than the "
                "decoder's. Such a gain turns into a loss on text whose references are of "
                "another length. Tune with --keep-length unless your test set is like this one."
            )
    for name, scores in effects.items():
        if name != "words" and (cost := scores["decoder"] - scores["tuned"]) > _NOTABLE_LOSS:
            loss = f"The gain in {metric.label} costs {cost:.2f} {get_metric(name).label}."
            remedy = " --metric bleu+chrf weighs both." if metric.name in ("bleu", "chrf") else ""
            found.append(loss + remedy)
    if fit.cross_validated is None:
        found.append("There are too few lists to tell whether the gain will hold.")
    elif metric.sign * (fit.cross_validated - fit.decoder) <= 0:
        found.append(
            "The gain vanishes on held-out lists, so it is noise. "
            "Tune on more lists, or add a stronger feature."
        )
    return found
