"""Weights and routes as tables and sentences, for the terminal and the report."""

from collections.abc import Mapping

from fairseq_ext.evaluation.kept_route import describe_kept
from fairseq_ext.evaluation.parts import describe_column, describe_proposer
from fairseq_ext.evaluation.protocols import FittedRoute, Weights
from fairseq_ext.evaluation.result import Evaluation, Explanation
from fairseq_ext.evaluation.shipping import cannot_tell, describe_auc, what_is_bad
from fairseq_ext.evaluation.significance import SIGNIFICANCE_LEVEL, describe_p
from fairseq_ext.lists.merging import DECODER, MARGIN
from fairseq_ext.tuning.columns import DECODER_RANK, DECODER_SCORE
from fairseq_ext.tuning.metrics import METRICS, format_score
from fairseq_ext.tuning.tuner import FOLDS


def explain(weights: Weights, result: Evaluation | None, command: str | None) -> Explanation:
    """Describe how the translations were picked: by the kept route, or else by the weights."""
    route = next(iter(weights.routes.values()), None)
    kept = route.weights if route else weights
    first = "the first model" if route and not route.needs_lists else "the decoder"
    return Explanation(
        routes=route_rows(weights, result),
        on_routes=describe_routes(weights, result) if route else "",
        weights=weight_rows(kept),
        on_weights=negative_decoder_weight(kept, first),
        command=command,
        unused_columns=describe_unused(kept),
        kept=describe_kept(weights) if route else None,
    )


def weight_rows(weights: Weights) -> list[list[str]]:
    """Return a header, and for each column with a weight its name, weight, gain and meaning."""
    metric, adds = weights.tuning.get("metric"), weights.tuning.get("adds")
    adds = adds if isinstance(adds, dict) and metric in list(METRICS) else {}
    title = f"adds ({METRICS[metric].label}, held out)" if adds and metric else ""
    rows = []
    for name, weight in weights.columns.items():
        if weight:
            has_gain = isinstance(adds.get(name), float | int)
            gain = format_score(adds[name], str(metric), "+") if has_gain else ""
            rows.append([name, f"{weight:.4g}", gain, describe_column(name, weights.features)])
    return [["column", "weight", title, "what it is"], *rows] if rows else []


def describe_unused(weights: Weights) -> str:
    """Name the columns that have no weight, and the features that were left out for that."""
    idle = [name for name, weight in weights.columns.items() if not weight]
    for_risk = weights.risk.columns if weights.risk else []
    groups = {
        "Used only for the risk": [name for name in idle if name in for_risk],
        "Unused": [name for name in idle if name not in for_risk],
    }
    return f"{_listed(groups)} {describe_left_out(weights)}".strip()


def describe_left_out(weights: Weights) -> str:
    """Name the features and searches that `fit` tried and then did without, by its reason."""

    def names(key: str) -> list[str]:
        found = weights.tuning.get(key)
        return list(map(str, found)) if isinstance(found, list) else []

    judges, writers = names("spared_judges"), names("spared_proposers")
    saving = "To save time, these models"
    groups = {
        "Left out, for earning no weight": [n for n in names("left_out") if n not in judges],
        f"{saving} do not score the candidates, as that gained too little": judges,
        f"{saving} write fewer candidates or none, as theirs gained too little": writers,
    }
    return _listed(groups)


def _listed(groups: Mapping[str, list[str]]) -> str:
    return " ".join(f"{title}: {', '.join(names)}." for title, names in groups.items() if names)


def negative_decoder_weight(weights: Weights, decoder: str = "the decoder") -> str:
    """Explain why a negative weight on the decoder's view is no fault, if there is such a one."""
    names = (DECODER_SCORE, DECODER_RANK, MARGIN + DECODER)
    if not (negative := [name for name in names if weights.columns.get(name, 0) < 0]):
        return ""
    return (
        f"The weight of {negative[0]} is negative, which is no fault. Other columns already hold "
        f"what {decoder} knows, such as a stronger model's score or the same score as a sum. "
        f"Subtracting {decoder}'s view cancels the errors that they share with it."
    )


def describe_risk(weights: Weights) -> str:
    if (risk := weights.risk) is None:
        return ""
    start, auc = what_is_bad(risk.metric, risk.bad_at), (risk.auc, risk.auc_interval)
    if risk.auc_interval[0] <= 0.5:
        return f"{start}. {cannot_tell(*auc)}"
    return (
        f"{start}. Each pick gets a risk of being bad. On held-out sentences, a bad pick has a "
        f"higher risk than a good one {risk.auc:.0%} of the time, where guessing gives 50% "
        f"({describe_auc(*auc)})."
    )


def describe_systems(weights: Weights) -> str:
    """Say why the baseline need not lead a pool's table of test scores."""
    if not (baseline := weights.tuning.get("baseline")):
        return ""
    role = "the baseline" if "baseline" in weights.tuning.get("asked", ()) else "the best system"
    return (
        "These are scores on the test split, which chose nothing. "
        f"The choice was made on the validation split, where {baseline} was {role}."
    )


def route_rows(weights: Weights, result: Evaluation | None) -> list[list[str]]:
    """Return a header and a row for each route, with its test scores if there are any."""
    if not weights.routes:
        return []
    metric, labels = weights.tuning["metric"], result.labels if result else {}
    tested = [*(f"test {label}" for label in labels.values()), "against kept"] if result else []
    rows = [["route", "made of", f"valid {METRICS[metric].label}", *tested, "ms"]]
    for place, (name, route) in enumerate(weights.routes.items()):
        row = [name, _made_of(route), format_score(route.score, metric)]
        if result:
            own = result.routes[name]
            row += [format_score(own.scores[each], each) for each in labels]
            row.append(describe_p(own.p_value) if place else "kept")
        rows.append([*row, f"{1000 * route.seconds:,.0f}"])
    return rows


def describe_routes(weights: Weights, result: Evaluation | None) -> str:
    """Say how to read the table of `route_rows`."""
    metric, sentences = weights.tuning["metric"], ["A route is a way to translate."]
    if any(route.reranks for route in weights.routes.values()):
        sentences.append("“Reranked” means that several candidates are scored, and the best wins.")
    if any(route.own and not route.reranks for route in weights.routes.values()):
        sentences.append("“Alone” means that a model's first choice is taken.")
    own = [each for route in weights.routes.values() for each in route.own]
    named = {each.name: each for each in sorted(own, key=lambda each: not each.is_selective)}
    sentences += [f"“{name}” is {describe_proposer(each)}." for name, each in named.items()]
    if weights.tuning["lists"] < 2 * FOLDS:
        sentences.append("The validation split is too small to tell whether reranking gains.")
    elif any(route.reranks for route in weights.routes.values()):
        sentences.append(
            "A reranked route's validation score is cross-validated: "
            "no sentence is scored by weights that were tuned on it."
        )
    sentences.append("ms is our time for a sentence.")
    if result:
        label = METRICS[metric].label
        sentences.append(f"The p-values are for {label} on the test split, which chose nothing.")
        if better := _clearly_better(metric, result, next(iter(weights.routes))):
            which = "route" if len(better) == 1 else "routes"
            sentences.append(f"There, the {which} {' and '.join(better)} did clearly better.")
    return " ".join(sentences)


def advice_to_translate(weights: Weights) -> str:
    """Tell a user of `rerank` that `translate` was clearly better, or nothing if it was not."""
    kept = next(iter(weights.routes.values()), None)
    lists = next((each for each in weights.routes.values() if each.reranks and not each.own), None)
    metric = weights.tuning.get("metric")
    if not (kept and kept.own and lists and metric in list(METRICS)):
        return ""
    if lists.p_value >= SIGNIFICANCE_LEVEL:
        return ""
    scores = " against ".join(format_score(each.score, str(metric)) for each in (kept, lists))
    return (
        "With these weights `fairseq-ext translate` is clearly better, since it adds a model's own "
        f"hypotheses: {scores} in {METRICS[str(metric)].label} on the validation split."
    )


def _clearly_better(metric: str, result: Evaluation, kept: str) -> list[str]:
    def score(scores: Mapping[str, float]) -> float:
        total = sum(scores.get(part, 0.0) for part in metric.split("+"))
        return METRICS[metric]().sign * total

    clear = {name: own for name, own in result.routes.items() if own.p_value < SIGNIFICANCE_LEVEL}
    return [
        name for name, own in clear.items() if score(own.scores) > score(result.routes[kept].scores)
    ]


def _made_of(route: FittedRoute) -> str:
    names = (["your lists"] if route.needs_lists else []) + [each.name for each in route.own]
    ending = ", reranked" if route.reranks else ", not reranked" if route.needs_lists else " alone"
    return " + ".join(names) + ending
