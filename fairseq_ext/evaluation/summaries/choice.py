"""What `fit` chose, as text: the routes that it compared, the one that it kept, and why."""

from collections.abc import Sequence

from fairseq_ext.evaluation.explaining import describe_left_out, explain
from fairseq_ext.evaluation.kept_route import weighted_features
from fairseq_ext.evaluation.protocols import Weights
from fairseq_ext.evaluation.result import Evaluation
from fairseq_ext.evaluation.summaries.layout import printable, table


def describe(weights: Weights, result: Evaluation | None) -> str:
    about, blocks = explain(weights, result, None), []
    if kept := about.kept:
        blocks += [_route_table(about.routes), about.on_routes]
        lines = [f"Kept: the route {kept.name}. {kept.reason}", kept.method]
        lines += _parts(kept.proposers)
        if kept.features:
            lines += ["It judges them by:", *_parts(kept.features)]
        lines += [describe_left_out(weights.routes[kept.name].weights), *kept.notes]
    else:
        features = weighted_features(weights)
        start = "The weights rerank your lists"
        lines = [f"{start} by:", *_parts(features)] if features else [f"{start} by no feature."]
        lines.append(describe_left_out(weights))
    return "\n\n".join([*blocks, "\n".join(filter(None, lines))])


def _route_table(rows: Sequence[Sequence[str]]) -> str:
    """Lay out the routes with the header on two lines, which keeps the table narrow."""
    header, *body = rows
    halves = [("", title) for title in header[:2]]
    halves += [title.partition(" ")[::2] if " " in title else ("", title) for title in header[2:]]
    cells = [list(map(printable, row)) for row in body]
    return table([*zip(*halves, strict=True), *cells], words=2)


def _parts(parts: Sequence[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in parts)
    return [printable(f"  {name:<{width}}  {meaning}") for name, meaning in parts]
