"""`tune`"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_ext.api.arguments import Features, collect, first_list
from fairseq_ext.errors import InputError
from fairseq_ext.features import FEATURES
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, models_of, name_features, with_model
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.tuning import side_effects
from fairseq_ext.tuning.checks import warn_of_faults
from fairseq_ext.tuning.columns import LENGTH
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.pools import pool_systems
from fairseq_ext.tuning.tuner import HeldOut, Tuner, choose_columns
from fairseq_ext.tuning.tuning_set import tuning_set
from fairseq_ext.weights import Weights, model_hash


def tune(
    lists: Iterable[NBestList],
    features: Features = (),
    *,
    metric: str = "bleu",
    tokenize: str | None = None,
    keep_length: bool = False,
    exclude: Sequence[str] = (),
    baseline: str | None = None,
    seed: int = 1,
    reuse_scores: bool = False,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Weights:
    """Weights for the decoder's score or the systems, the length, stored columns and `features`.

    A learned `metric` may name its model, as `comet=MODEL`. `keep_length` holds the output's total
    length at the decoder's. `exclude` has names or patterns of columns to leave out. `baseline` is
    the system to beat in a pool, by default the best one. The scores and any warnings are in the
    result's `tuning`. With `reuse_scores` no feature is run: the lists hold their columns, as
    `score` stored them.
    """
    collected, specs = collect(lists), name_features(features, tokenize)
    first, systems = first_list(collected), pool_systems(collected, baseline)
    names = choose_columns(collected, [c for s in specs for c in s.columns], exclude, systems)
    if keep_length and LENGTH not in names:
        raise InputError("--keep-length works through the column length", "Do not exclude it")
    target = load_metric(metric, tokenize, options)
    warn_of_faults(collected, [target.name], tokenize)
    target.prepare(collected, progress)  # Without references, this fails before any feature loads.
    hashes = {spec.name: digest for spec in specs if (digest := model_hash(spec))}
    scored = LoadedFeatures(specs, options, reuse_scores).run(collected, progress)
    data = tuning_set(scored, names, target, is_pool=bool(systems))
    fit = Tuner(names, target, seed, keep_length, _penalties(specs), systems, baseline).fit(data)

    checks = [name for name in ("bleu", "chrf") if name != target.name and first.references]
    effects = side_effects.side_effects(
        collected, data, fit, [get_metric(n, tokenize) for n in checks]
    )
    record = {
        "metric": target.name,
        "signature": target.signature(len(first.references)),
        "lists": len(data.sizes),
        "seed": seed,
        "keep_length": keep_length,
        "baseline": fit.baseline,
        "decoder": fit.decoder,
        "tuned": fit.tuned,
        **_held_out_record(fit.held_out),
        "side_effects": effects,
        "warnings": side_effects.warnings(target, fit, effects),
    }
    specs = [_with_absolute_paths(spec) if spec.name in hashes else spec for spec in specs]
    return Weights(fit.weights, specs, hashes, record)


def _penalties(specs: Sequence[FeatureSpec]) -> list[str]:
    """Also the guards' usual columns, which stored lists may hold without the feature."""
    guards = [*specs, FeatureSpec("guards", name="guards")]
    return [name for spec in guards if FEATURES[spec.kind].is_penalty for name in spec.columns]


def _held_out_record(held_out: HeldOut | None) -> dict[str, Any]:
    if held_out is None:
        return {"cross_validated": None, "adds": {}}
    return {
        "cross_validated": held_out.tuned,
        "cross_validated_gain": held_out.tuned - held_out.decoder,
        "cross_validated_interval": list(held_out.interval),
        "adds": held_out.adds,
        "domains": held_out.domains,
    }


def _with_absolute_paths(spec: FeatureSpec) -> FeatureSpec:
    files = {option: str(Path(path).absolute()) for option, path in spec.files.items()}
    model = ":".join(str(Path(path).absolute()) for path in models_of(spec))
    return with_model(replace(spec, options={**spec.options, **files}), model)
