"""Weights and routes as tables and sentences, for the terminal and the report."""

from collections.abc import Mapping

from fairseq_ext.evaluation.protocols import FittedRoute, Weights
from fairseq_ext.evaluation.result import Evaluation, Explanation
from fairseq_ext.evaluation.shipping import cannot_tell, describe_auc, what_is_bad
from fairseq_ext.evaluation.significance import SIGNIFICANCE_LEVEL, describe_p
from fairseq_ext.lists.merging import BY, DECODER, MARGIN, RANK, WRITER
from fairseq_ext.tuning.columns import DECODER_RANK, DECODER_SCORE, LENGTH
from fairseq_ext.tuning.metrics import METRICS, format_score
from fairseq_ext.tuning.tuner import FOLDS

_BUILT_IN = {
    DECODER_SCORE: "the decoder's score",
    DECODER_RANK: "the place in the list",
    LENGTH: "the number of words",
}
_PROPOSERS = {BY: "whether {} proposed it", RANK: "its rank by {}", MARGIN: "its score by the {}"}


def explain(weights: Weights, result: Evaluation | None, command: str | None) -> Explanation:
    """Of the kept route, if there are routes."""
    kept = next((route.weights for route in weights.routes.values()), weights)
    routes = route_rows(weights, result)
    notes = describe_routes(weights, result) if routes else ""
    return Explanation(routes, notes, weight_rows(kept), negative_decoder_weight(kept), command)


def weight_rows(weights: Weights) -> list[list[str]]:
    """A header, and a row for each column: its name, weight, gain and meaning."""
    metric, adds = weights.tuning.get("metric"), weights.tuning.get("adds")
    adds = adds if isinstance(adds, dict) and metric in list(METRICS) else {}
    title = f"adds ({METRICS[metric].label}, held out)" if adds and metric else ""
    meanings = _BUILT_IN | {c: str(spec) for spec in weights.features for c in spec.columns}
    for_risk = weights.risk.columns if weights.risk else []
    rows = [["column", "weight", title, "from"]]
    for name, weight in weights.columns.items():
        has_gain = weight and isinstance(adds.get(name), float | int)
        gain = format_score(adds[name], str(metric), "+") if has_gain else ""
        kind, colon, who = name.partition(":")
        meaning = meanings.get(name) or _PROPOSERS.get(kind + colon, "").format(who)
        rows.append(
            [
                name,
                f"{weight:.4g}" if weight else "risk only" if name in for_risk else "unused",
                gain,
                meaning,
            ]
        )
    return rows if weights.columns else []


def negative_decoder_weight(weights: Weights) -> str:
    """Why it is no fault, or nothing if the decoder counts in favour of a hypothesis."""
    names = (DECODER_SCORE, DECODER_RANK, MARGIN + DECODER)
    if not (negative := [name for name in names if weights.columns.get(name, 0) < 0]):
        return ""
    return (
        f"The weight of {negative[0]} is negative, which is no fault. Other columns already hold "
        "what the decoder knows, such as a stronger model's score or the same score as a sum. "
        "Subtracting the decoder's view cancels the errors that they share with it."
    )


def describe_risk(weights: Weights) -> str:
    if (risk := weights.risk) is None:
        return ""
    start, auc = what_is_bad(risk.metric, risk.bad_at), (risk.auc, risk.auc_interval)
    if risk.auc_interval[0] <= 0.5:
        return f"{start}. {cannot_tell(*auc)}"
    return f"{start}. On held-out lists, the risk tells bad from good ({describe_auc(*auc)})."


def route_rows(weights: Weights, result: Evaluation | None) -> list[list[str]]:
    """A header and a row for each route, with its scores on the test split if there is one."""
    if not weights.routes:
        return []
    metric, labels = weights.tuning["metric"], result.labels if result else {}
    tested = [f"test {label}" for label in labels.values()] + (
        ["against the first"] if result else []
    )
    rows = [["route", "hypotheses", f"valid {METRICS[metric].label}", *tested, "ms"]]
    for place, (name, route) in enumerate(weights.routes.items()):
        row = [name, _hypotheses(route), format_score(route.score, metric)]
        if result:
            own = result.routes[name]
            row += [format_score(own.scores[each], each) for each in labels]
            row.append(describe_p(own.p_value) if place else "")
        rows.append([*row, f"{1000 * route.seconds:,.0f}"])
    return rows


def describe_routes(weights: Weights, result: Evaluation | None) -> str:
    routes = weights.routes
    kept, alone = next(iter(routes)), [name for name in routes if not routes[name].needs_lists]
    second = f", and {alone[0]} for when there are no lists" if alone and alone[0] != kept else ""
    sentences = [
        f"A route is a way to translate. The validation split chose the route {kept}{second}.",
        "Tuned routes have cross-validated scores there, and the one with less work wins a tie.",
        "ms is our time for a sentence.",
    ]
    if result:
        label = METRICS[weights.tuning["metric"]].label
        sentences.append(f"The p-values are for {label} on the test split.")
    if any(each.name == WRITER for route in routes.values() for each in route.own):
        sentences.append("The writer is your model after its training.")
    if weights.tuning["lists"] < 2 * FOLDS:
        sentences[1] = "It has too few sentences to tell whether reranking gains."
    if result and (better := _clearly_better(weights.tuning["metric"], result, kept)):
        sentences.append(f"On the test split, {' and '.join(better)} did clearly better.")
    return " ".join(sentences)


def advice_to_translate(weights: Weights) -> str:
    """For a user of `rerank`, if `translate` was clearly better."""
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


def _hypotheses(route: FittedRoute) -> str:
    proposers = (["yours"] if route.needs_lists else []) + [each.name for each in route.own]
    return " + ".join(proposers) + (", reranked" if route.reranks else ", not reranked")
