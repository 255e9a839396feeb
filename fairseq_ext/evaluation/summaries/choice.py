"""What `fit` chose, as text: the routes that it compared, the one that it kept, and why."""

from collections.abc import Sequence

from fairseq_ext.evaluation.explaining import describe_left_out, explain
from fairseq_ext.evaluation.kept_route import (
    describe_kept_weights,
    follows_baseline,
    weighted_features,
)
from fairseq_ext.evaluation.protocols import Weights
from fairseq_ext.evaluation.result import Evaluation
from fairseq_ext.evaluation.summaries.layout import printable, table


def describe(weights: Weights, result: Evaluation | None) -> str:
    about, blocks = explain(weights, result, None), []
    if kept := about.kept:
        blocks += [_route_table(about.routes), printable(about.on_routes)]
        lines = [f"Kept: the route {kept.name}. {kept.reason}", kept.method]
        lines += _parts(kept.proposers)
        if kept.features:
            lines += ["It judges them by:", *_parts(kept.features)]
        lines += [describe_left_out(weights.routes[kept.name].weights), *kept.notes]
    else:
        lines = [printable(describe_kept_weights(weights))]
        if not follows_baseline(weights):
            lines += ["The weights rerank your lists by:", *_parts(weighted_features(weights))]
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
    width = max((len(name) for name, _ in parts), default=0)
    return [printable(f"  {name:<{width}}  {meaning}") for name, meaning in parts]
