"""The route that `fit` kept, in words: why it won, and what it is made of."""

from collections.abc import Collection, Mapping

from fairseq_ext.evaluation.parts import (
    UNTRAINED,
    describe_column,
    describe_feature,
    describe_proposer,
)
from fairseq_ext.evaluation.protocols import FittedRoute, Weights
from fairseq_ext.evaluation.result import KeptRoute, is_better
from fairseq_ext.evaluation.significance import SIGNIFICANCE_LEVEL, describe_p
from fairseq_ext.lists.merging import BY, MARGIN, RANK
from fairseq_ext.tuning.columns import DECODER_RANK, DECODER_SCORE, POSITION, SYSTEM
from fairseq_ext.tuning.metrics import METRICS, format_score
from fairseq_ext.tuning.side_effects import MAY_BE_CHANCE


def describe_kept(weights: Weights) -> KeptRoute:
    """Describe the first route of weights that have any."""
    name, route = next(iter(weights.routes.items()))
    notes = _on_reranking_alone(route)
    if weights.memory and route.remembers:
        notes.append("A source that the translation memory knows gets its approved translation.")
    alone = [other for other, each in weights.routes.items() if not each.needs_lists]
    if alone and route.needs_lists:
        notes.append(f"It needs your lists. Without them, the route {alone[0]} is taken.")
    method = "It takes the first hypothesis that has no gross fault, without reranking, from:"
    if route.reranks:
        method = "It reranks the hypotheses from:"
    proposers = [(each.name, describe_proposer(each)) for each in route.proposers]
    features = weighted_features(route.weights)
    return KeptRoute(name, _reason(weights), method, proposers, features, notes)


def weighted_features(weights: Weights) -> list[tuple[str, str]]:
    """Return the name and the meaning of each feature and column that takes part in picking."""
    used = (spec for spec in weights.features if any(map(weights.columns.get, spec.columns)))
    parts = [(spec.name, describe_feature(spec)) for spec in used]
    computed = {column for spec in weights.features for column in spec.columns}
    others = [name for name, weight in weights.columns.items() if weight and name not in computed]
    if any(name.startswith(SYSTEM) for name in others):
        parts.append(("system", "which engine wrote it"))
    single = (name for name in others if not name.startswith((SYSTEM, BY, RANK, MARGIN)))
    return parts + [(name, describe_column(name, [])) for name in single]


def follows_baseline(weights: Weights) -> bool:
    """Whether the weights only repeat the choice of the decoder, or of a pool's baseline."""
    own = {DECODER_SCORE, DECODER_RANK, f"{POSITION}1"}
    if baseline := weights.tuning["baseline"]:
        own = {SYSTEM + baseline}
    return all(name in own and weight > 0 for name, weight in weights.columns.items() if weight)


def describe_kept_weights(weights: Weights) -> str:
    """Say what `fit` kept and why, where it had only the user's lists to choose from."""
    record = weights.tuning
    metric, baseline = record["metric"], record["baseline"] or "the decoder"
    if follows_baseline(weights):
        return (
            f"Kept: {baseline}. Reranking gained nothing on the validation split, so its "
            "translation is always taken, unless that has a gross fault or misses a term of "
            "a --glossary."
        )
    score, how = record["cross_validated"], "cross-validated"
    if score is None:
        score, how = record["tuned"], "not cross-validated"
    return (
        "Kept: your lists, reranked. No route with new hypotheses was compared. On the validation "
        f"split, reranking scores {format_score(score, metric)} {METRICS[metric].label} ({how}), "
        f"against {format_score(record['decoder'], metric)} for {baseline}."
    )


def validation_verdict(weights: Weights) -> str:
    """Compare the kept route with what the user had before, if that is among the routes."""
    kept, metric = next(iter(weights.routes.values())), weights.tuning["metric"]
    if not (found := _starting_point(weights)):
        score = f"{format_score(kept.score, metric)} {METRICS[metric].label}"
        return f"The kept route scores {score} on the validation split."
    name, before = found
    if before is kept:
        return f"Nothing was gained: no route clearly beat {name} on the validation split."
    direction = "better" if is_better(metric, kept.score, before.score) else "worse"
    judgement = f"clearly {direction} than"
    if before.p_value >= SIGNIFICANCE_LEVEL:
        judgement = "not clearly different from"
    return (
        f"The kept route is {judgement} {name}: on the validation split, the score goes from "
        f"{format_score(before.score, metric)} to {format_score(kept.score, metric)} "
        f"{METRICS[metric].label} ({describe_p(before.p_value)})."
    )


def _starting_point(weights: Weights) -> tuple[str, FittedRoute] | None:
    """Return the route of the user's own lists or of the untrained model, after its description."""
    for route in (each for each in weights.routes.values() if not each.reranks):
        if not route.own:
            return weights.tuning.get("baseline") or "your decoder", route
        if [each.name for each in route.proposers] == [UNTRAINED]:
            return "the untrained model", route
    return None


def _on_reranking_alone(route: FittedRoute) -> list[str]:
    if not (route.own and MAY_BE_CHANCE in route.weights.tuning.get("warnings", ())):
        return []
    return [
        "What reranking alone adds on the validation split may be chance. "
        "That says nothing against the training."
    ]


def _reason(weights: Weights) -> str:
    """Retell the choice of `fit`: the best score wins, a tie goes to less work, a memory leads."""
    (_, kept), *rest = weights.routes.items()
    metric, others = weights.tuning["metric"], dict(rest)
    score = f"{format_score(kept.score, metric)} {METRICS[metric].label}"
    needs_memory = weights.memory is not None and kept.remembers
    rivals = {name: each for name, each in rest if each.remembers or not needs_memory}
    passed_over = [
        name
        for name, each in rest
        if name not in rivals and not is_better(metric, kept.score, each.score)
    ]
    among = " that uses the translation memory" if others.keys() != rivals.keys() else ""
    if not rivals:
        reason = f"It is the only compared route{among}, and has {score} on the validation split."
    else:
        name = _best(rivals, metric)
        rival = f"{format_score(rivals[name].score, metric)} for {name}"
        figures = f"{score}, against {rival} ({describe_p(rivals[name].p_value)})"
        if is_better(metric, kept.score, rivals[name].score):
            which = f" of any route{among}" if passed_over else ""
            reason = f"It has the best validation score{which}: {figures}."
        else:
            reason = f"It takes less work, and loses too little on validation to matter: {figures}."
    return reason + _on_passed_over(passed_over, others, metric)


def _best(routes: Mapping[str, FittedRoute], metric: str) -> str:
    best = max if METRICS[metric].higher_is_better else min
    return best(routes, key=lambda name: routes[name].score)


def _on_passed_over(names: Collection[str], routes: Mapping[str, FittedRoute], metric: str) -> str:
    if not names:
        return ""
    name = _best({name: routes[name] for name in names}, metric)
    return (
        f" The route {name} has {format_score(routes[name].score, metric)}, but was passed over "
        "since it would ignore your approved translations."
    )
