"""`fairseq-ext tune`"""

import argparse
import logging
import sys
from pathlib import Path

from fairseq_ext import api
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import is_stream, output, printable, progress, table
from fairseq_ext.rerank.evaluation import format_score
from fairseq_ext.rerank.metrics import get_metric
from fairseq_ext.weights import Weights

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    arguments.add_features(parser, "a feature to tune beside the decoder's score and the length")
    arguments.add_reuse_scores(parser)
    arguments.add_metric(parser, "what to tune for")
    parser.add_argument(
        "--output", metavar="FILE", default="weights.json", help="(default: weights.json)"
    )
    parser.add_argument(
        "--keep-length",
        action="store_true",
        help="keep the output as long as the decoder's, so that no gain comes from length",
    )
    parser.add_argument(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="leave out length or a column of the n-best file; * matches anything",
    )
    parser.add_argument("--seed", type=arguments.natural, default=1, help="(default: 1)")


def run(args: argparse.Namespace) -> None:
    specs, metric = arguments.features(args), arguments.metric_name(args)
    with output(args.output) as file:
        weights = api.tune(
            arguments.with_targets(arguments.open_lists(args), args),
            specs,
            metric=metric,
            tokenize=args.metric_tokenize,
            keep_length=args.keep_length,
            exclude=args.exclude,
            seed=args.seed,
            reuse_scores=args.reuse_scores,
            options=arguments.scoring_options(args, specs),
            progress=progress,
        )
        to_stream = is_stream(args.output)
        file.write(weights.to_json(Path.cwd() if to_stream else Path(args.output).resolve().parent))
    print(_summary(weights), file=sys.stderr if to_stream else sys.stdout, flush=True)
    for warning in weights.tuning["warnings"]:
        logger.warning(warning)


def score_table(weights: Weights) -> str:
    record = weights.tuning
    metric, decoder = record["metric"], record["decoder"]

    def row(name: str, score: float) -> list[str]:
        return [name, format_score(score, metric), format_score(score - decoder, metric, "+")]

    label = get_metric(metric).label
    scores = [[f"{record['lists']:,} lists", label, ""], [*row("decoder", decoder)[:2], ""]]
    scores.append(row("tuned", record["tuned"]))
    if record["cross_validated"] is not None:
        scores.append(row("cross-validated", record["cross_validated"]))
    return table(scores)


def _summary(weights: Weights) -> str:
    record = weights.tuning
    metric = record["metric"]
    label = get_metric(metric).label
    columns = [["column", "weight", f"adds ({label}, held out)" if record["adds"] else ""]]
    for name, weight in weights.columns.items():
        adds = format_score(record["adds"][name], metric, "+") if record["adds"] else ""
        columns.append([printable(name), f"{weight:.4g}" if weight else "unused", adds])
    effects = ", ".join(_effect(name, **pair) for name, pair in record["side_effects"].items())
    return f"{score_table(weights)}\n\n{table(columns)}\n\nSide effects: {effects}."


def _effect(name: str, decoder: float, tuned: float) -> str:
    if name == "words":
        return f"length {tuned / max(decoder, 1) - 1:+.1%}"
    return f"{get_metric(name).label} {decoder:.2f} to {tuned:.2f}"
