"""The route that `fit` kept, in words: why it won, and what it is made of."""

from collections.abc import Collection, Mapping

from fairseq_ext.evaluation.parts import describe_feature, describe_proposer
from fairseq_ext.evaluation.protocols import FittedRoute, Weights
from fairseq_ext.evaluation.result import KeptRoute, is_better
from fairseq_ext.evaluation.significance import describe_p
from fairseq_ext.tuning.metrics import METRICS, format_score


def describe_kept(weights: Weights) -> KeptRoute:
    """Describe the first route of weights that have any."""
    name, route = next(iter(weights.routes.items()))
    notes = []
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
    """Return the name and the meaning of each feature that takes part in picking."""
    used = (spec for spec in weights.features if any(map(weights.columns.get, spec.columns)))
    return [(spec.name, describe_feature(spec)) for spec in used]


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
            reason = f"It ties on the validation split, and wins by taking less work: {figures}."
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
