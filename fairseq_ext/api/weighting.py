"""Which weights and which features a `Reranker` uses, given what it was told."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.features.learned import MAX_EXACT_HYPOTHESES
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.models.identity import is_as_recorded
from fairseq_ext.tuning.columns import (
    BUILT_IN,
    DECODER_SCORE,
)
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.tuning.risk_fitting import FEWEST_OF_EACH_KIND
from fairseq_ext.tuning.tuner import NEGLIGIBLE_GAIN
from fairseq_ext.weights import Weights, model_hash

logger = logging.getLogger(__name__)


def default_features(
    largest_list: int, *, has_source: bool, has_memory: bool = False
) -> list[FeatureSpec]:
    """Return the features to use when none is given, all of which cost almost nothing."""
    options = {"aggregate": "yes"} if largest_list > MAX_EXACT_HYPOTHESES else {}
    guards = [FeatureSpec("guards")] if has_source else []
    memory = [FeatureSpec("memory")] if has_memory else []
    return name_features([FeatureSpec("mbr", "chrf", options=options), *guards, *memory])


def check_max_risk(max_risk: float | None, risk: RiskModel | None, weights: Weights | None) -> None:
    """Refuse a --max-risk that is out of range, or that has no learned risk to go by.

    `risk` is the model of the route that is taken, among the routes of the `weights`.
    """
    if max_risk is None:
        return
    check_range("--max-risk", max_risk, 0, 1)
    if risk is not None:
        return
    if weights is None or not (weights.tuning or weights.routes):
        remedy = "Give --weights from `tune` or `fit`"
    elif others := [name for name, route in weights.routes.items() if route.weights.risk]:
        remedy = f"Take a route that has one, with `translate --route {' or '.join(others)}`"
    else:
        remedy = (
            f"Run `tune` or `fit` again. That takes {FEWEST_OF_EACH_KIND} bad picks and as many "
            "good ones, so give more validation lists or another --bad-at"
        )
    raise InputError("--max-risk needs weights that have learned a risk", remedy)


def weights_from_mapping(given: Mapping[str, float], specs: list[FeatureSpec]) -> Weights:
    """Make weights from names and numbers. A feature's name stands for all its columns."""
    columns: dict[str, float] = {}
    parts = {spec.name: spec.columns for spec in specs}
    for name, weight in given.items():
        if not (isinstance(weight, int | float) and math.isfinite(weight)):
            raise InputError(f"the weight of {name} is {weight!r:.40}", "Give a finite number")
        columns |= dict.fromkeys(parts.get(name, [name]), float(weight))
    return Weights(columns)


def scores_add_nothing(weights: Weights) -> bool:
    """Whether cross-validation did as well without the decoder's score."""
    adds, metric = weights.tuning.get("adds"), weights.tuning.get("metric")
    gain = adds.get(DECODER_SCORE) if isinstance(adds, dict) else None
    if not isinstance(gain, int | float) or metric not in list(METRICS):
        return False
    has_others = any(w for name, w in weights.columns.items() if name not in BUILT_IN)
    return has_others and gain <= NEGLIGIBLE_GAIN * 10 ** -METRICS[str(metric)].digits


def untuned_weights(specs: list[FeatureSpec], functions: Sequence[str] = ()) -> dict[str, float]:
    if len(specs) + len(functions) < 2:
        return dict.fromkeys([*functions, *(c for spec in specs for c in spec.columns)], 1.0)
    others = [spec for spec in specs if not spec.feature.faults_for_a_point]
    if functions or len(others) != 1 or (worth := others[0].feature.worth_of_a_fault) is None:
        remedy = (
            "Run `fairseq-ext tune`, and give --weights. Only mbr and guards go together untuned, "
            "with memory if you like"
        )
        raise InputError("several features need weights", remedy)
    beside = {c: spec.feature.faults_for_a_point for spec in specs for c in spec.columns}
    return {others[0].name: 1.0} | {c: worth * faults for c, faults in beside.items() if faults}


def features_for(
    weights: Weights, given: list[FeatureSpec], *, check_models: bool
) -> list[FeatureSpec]:
    """The features to run: those given, and the rest of those that the weights use."""
    tuned = {spec.name: spec for spec in weights.features}
    specs = []
    for spec in given:
        if not weights.columns.keys() & spec.columns:
            raise InputError(
                f"the weights have no column {spec.name} for the feature {spec}",
                f"Add name= with one of {', '.join(weights.columns)}, or tune again with it",
            )
        if (old := tuned.get(spec.name)) and old.kind == spec.kind:
            spec = replace(spec, options={**old.options, **spec.options})
            tuned_hash = weights.hashes.get(spec.name)
            if tuned_hash and not is_as_recorded(model_hash(spec), tuned_hash):
                logger.warning(f"{spec.model} is not the model that {spec.name} was tuned with.")
        specs.append(spec)
    for spec in weights.features:
        if spec.feature.list_files or any(spec.name == each.name for each in given):
            continue
        if weights.uses(spec):
            if check_models:
                check_model(spec, weights.hashes.get(spec.name))
            specs.append(spec)
    return specs


def check_model(spec: FeatureSpec, tuned_hash: str | None) -> None:
    if not (tuned_hash and spec.model) or is_as_recorded(found := model_hash(spec), tuned_hash):
        return
    for option, path in spec.model.files.items():
        if found and not Path(path).exists():
            raise InputError(
                f"the {option} of the feature {spec.name} is missing",
                f"Say where it is with `--feature {spec} name={spec.name} {option}=FILE`",
                path=path,
            )
    again = f"{spec.kind}=PATH" if spec.feature.value_name == "MODEL" else f"{spec} model=PATH"
    problem = "is missing" if found is None else "has changed since the weights were tuned"
    if is_as_recorded(found, tuned_hash.partition("+")[0]):
        problem = "finds another vocabulary or base model than when the weights were tuned"
    raise InputError(
        f"the model of the feature {spec.name} {problem}",
        f"Tune again, or say which to use with `--feature {again} name={spec.name}`",
        path=spec.model.name,
    )
