"""`tune`, which finds the weights of features and learns the risk of a pick."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_ext.api.arguments import collect, first_list
from fairseq_ext.api.functions import Function, split_features, with_functions
from fairseq_ext.api.provenance import common_makers, makers
from fairseq_ext.errors import InputError
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.lists.nbest import LOG_PROBABILITY, SCORED_BY, NBestList
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.scorer import Lists, Progress, ScoringOptions, no_progress
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.tuning import side_effects
from fairseq_ext.tuning.checks import fingerprint, warn_of_faults
from fairseq_ext.tuning.columns import LENGTH, ScoredList, WithApproved
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.scripts import tokenizer_for
from fairseq_ext.tuning.pools import pool_systems
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.tuning.risk_fitting import RiskLearner
from fairseq_ext.tuning.signs import Signs
from fairseq_ext.tuning.tuner import NEGLIGIBLE_GAIN, Fit, Tuner, TuningSettings, choose_columns
from fairseq_ext.tuning.tuning_set import TuningSet, tuning_set
from fairseq_ext.weights import Weights, model_hash

# The settings that weights record if they are not the default, so that `table` can tune alike.
ASKED = ("keep_length", "allow_faults", "baseline")


def tune(
    lists: Iterable[NBestList],
    features: Sequence[FeatureSpec | str | Function] = (),
    *,
    metric: str = "bleu",
    tokenize: str | None = None,
    keep_length: bool | None = None,
    allow_faults: bool = False,
    bad_at: float | None = None,
    exclude: Sequence[str] = (),
    baseline: str | None = None,
    seed: int = 1,
    reuse_scores: bool = False,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Weights:
    """Find weights for the decoder's score or systems, the length, stored columns and features.

    A learned `metric` may name its model, as `comet=MODEL`. `keep_length` holds the output's total
    length at the decoder's, by default if much of the gain is from length. `allow_faults` is as for
    `Reranker`. A pick's risk is that of a score of `bad_at` or worse, by default in the worst
    fifth. For `bleu+chrf` that score is the chrF. `exclude` has names or patterns of columns to
    leave out. `baseline` is the system to beat in a pool, by default the best one. The scores and
    any warnings are in the result's `tuning`. With `reuse_scores` no feature is run: the lists hold
    their columns, as `score` stored them.
    """
    (others, functions), collected = split_features(features), collect(lists)
    specs = name_features(others, tokenize)
    reading = collected.options.lasting if isinstance(collected, NBestFile) else {}
    if functions:
        collected = [with_functions(nbest, functions) for nbest in collected]
    tokenize = tokenize or tokenizer_for(collected)
    target = load_metric(metric, tokenize, options)
    warn_of_faults(collected, [target.name], tokenize)
    settings = TuningSettings(keep_length, exclude, baseline, seed, allow_faults, bad_at)
    loaded = LoadedFeatures(specs, options, reuse_scores)
    computed = [] if reuse_scores else [spec.name for spec in specs]
    stored = common_makers(collected, makers(specs) if reuse_scores else {}, computed)
    weights = tune_for(target, collected, loaded, settings, progress)[0]
    if stored := {
        name: maker for name, maker in stored.items() if name not in {s.name for s in specs}
    }:
        weights.tuning[SCORED_BY] = stored
    weights.reading = reading
    return weights


def tune_for(
    target: Metric,
    lists: Lists,
    features: LoadedFeatures,
    settings: TuningSettings,
    progress: Progress,
) -> tuple[Weights, dict[int, int]]:
    """Tune as `tune` does on checked lists, and return the cross-validated picks too."""
    specs = features.specs
    first, known_by = first_list(lists), fingerprint(lists)
    lists = lists if target.is_given else WithApproved(lists)
    systems = pool_systems(lists, settings.baseline)
    names = choose_columns(lists, [c for s in specs for c in s.columns], settings.exclude, systems)
    check_can_keep_length(settings, names)
    target.prepare(lists, progress)  # Without references, this fails before any feature loads.
    hashes = {spec.name: digest for spec in specs if (digest := model_hash(spec))}
    scored = features.run(lists, progress)
    data = tuning_set(
        scored, names, target, is_pool=bool(systems), allow_faults=settings.allow_faults
    )
    tuner = Tuner(names, target, settings, penalty_columns(specs), systems)
    fit = fit_weights(tuner, data)

    checks = [name for name in ("bleu", "chrf") if name != target.name and first.references]
    others = [get_metric(name, target.tokenize) for name in checks]
    effects = side_effects.side_effects(lists, data, fit, others)
    record = {
        "metric": target.name,
        "signature": target.signature(len(first.references)),
        "lists": len(data.sizes),
        "seed": settings.seed,
        "tokenize": target.tokenize,
        "fingerprint": known_by,
        "keep_length": fit.keeps_length,
        "baseline": fit.baseline,
        "decoder": fit.decoder,
        "tuned": fit.tuned,
        **(fit.held_out.record() if fit.held_out else {"cross_validated": None, "adds": {}}),
        "side_effects": effects,
        "warnings": side_effects.warnings(target, fit, effects),
    }
    usual = TuningSettings()
    if asked := {k: v for k in ASKED if (v := getattr(settings, k)) != getattr(usual, k)}:
        record["asked"] = asked
    weights = Weights(fit.weights, list(map(fixed_in_place, specs)), hashes, record)
    weights.tried = [(spec, hashes.get(spec.name, "")) for spec in weights.features]
    picks = tuner.held_out_picks(data, fit)
    weights.risk = _learn_risk(weights, tuner, lists, data, picks)
    if weights.risk is None and settings.bad_at is not None:
        raise InputError(
            f"too few picks have a score of {settings.bad_at:g} or worse, "
            "or too few a better one, to learn their risk",
            "Give another --bad-at, or more lists",
        )
    return weights, picks


def check_can_keep_length(settings: TuningSettings, columns: Sequence[str]) -> None:
    if settings.keep_length and LENGTH not in columns:
        raise InputError("--keep-length works through the column length", "Do not exclude it")


def penalty_columns(specs: Sequence[FeatureSpec]) -> list[str]:
    """Return the columns that get no negative weight. The guards' may be stored without them."""
    guards = [s for s in (*specs, FeatureSpec("guards", name="guards")) if s.feature.is_penalty]
    return [column for spec in guards for column in spec.columns]


def fit_weights(tuner: Tuner, data: TuningSet) -> Fit:
    """Tune the weights, dropping the sum of log-probabilities unless it clearly helps.

    That column must earn its weight, since most lists lack it.
    """
    fit = tuner.fit(data)
    if (
        fit.weights.get(LOG_PROBABILITY)
        and fit.held_out
        and fit.held_out.adds[LOG_PROBABILITY] <= NEGLIGIBLE_GAIN * 10**-tuner.metric.digits
    ):
        values = data.values * (np.array(tuner.names) != LOG_PROBABILITY)
        return tuner.fit(replace(data, values=values))
    return fit


def _learn_risk(
    weights: Weights, tuner: Tuner, lists: Lists, data: TuningSet, picks: dict[int, int]
) -> RiskModel | None:
    """Learn the risk of the picks, or return None if too few are bad or too few good.

    A feature without weight would have to be run for the risk alone, so it is used only if it
    clearly helps.
    """
    wanted = np.array([picks[line] for line in data.lines.tolist()]).repeat(data.sizes)
    costly = {spec.name: spec.columns for spec in weights.features if not weights.uses(spec)}
    unused = {column for columns in costly.values() for column in columns}
    free = [name for name in tuner.names if name not in unused]
    costly = {name: [c for c in columns if c in tuner.names] for name, columns in costly.items()}
    rows, signs = np.flatnonzero(data.places == wanted), _signs(lists, picks)
    learner = RiskLearner(data, tuner.names, tuner.metric, rows, signs, tuner.settings.seed)
    return learner.fit(tuner.settings.bad_at, free, costly)


def risk_without_tuning(
    target: Metric, lists: Lists, picks: Sequence[int | None], settings: TuningSettings
) -> RiskModel | None:
    """Return the risk of picks that no feature made, which is learned from their signs alone."""
    alone = (
        ScoredList(replace(nbest, hypotheses=[] if at is None else [nbest.hypotheses[at]]), {})
        for nbest, at in zip(lists, picks, strict=True)
    )
    data = tuning_set(alone, [], target, allow_faults=True)
    signs = _signs(lists, {line: picks[line] or 0 for line in data.lines.tolist()})
    learner = RiskLearner(data, [], target, data.starts, signs, settings.seed)
    return learner.fit(settings.bad_at, [], {})


def _signs(lists: Lists, picks: Mapping[int, int]) -> list[dict[str, float]]:
    """Return the signs of each list that has a pick, in the lists' order."""
    return [
        Signs(nbest).of(picks[line]) if nbest.hypotheses else {}
        for line, nbest in enumerate(lists)
        if line in picks
    ]


def fixed_in_place(spec: FeatureSpec) -> FeatureSpec:
    """Pin a feature's model: a local one to its absolute path, a hub's to the commit in use."""
    if (model := spec.model) and model.is_local:
        return spec.with_model(model.moved(lambda path: str(Path(path).absolute())))
    return spec.with_model(model.pinned()) if model else spec
