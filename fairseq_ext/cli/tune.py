"""`fairseq-ext tune`"""

import argparse
import logging
import sys
from pathlib import Path

from fairseq_ext import api
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import is_file, output, printable, progress, table
from fairseq_ext.errors import counted
from fairseq_ext.evaluation.explaining import describe_risk, negative_decoder_weight, weight_rows
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.tuning.metrics import METRICS, format_score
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
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="leave out length or a column of the n-best file; * matches anything",
    )
    arguments.add_tuning(parser)


def run(args: argparse.Namespace) -> None:
    specs, metric = arguments.features(args), arguments.metric_name(args)
    with output(args.output) as file:
        weights = api.tune(
            arguments.with_targets(arguments.open_lists(args), args),
            specs,
            metric=metric,
            tokenize=args.metric_tokenize,
            keep_length=args.keep_length,
            allow_faults=args.allow_faults,
            bad_at=args.bad_at,
            exclude=args.exclude,
            baseline=args.baseline,
            seed=args.seed,
            reuse_scores=args.reuse_scores,
            options=arguments.scoring_options(args, specs),
            progress=progress,
        )
        weights.reading = ReadingOptions.of(args).lasting
        to_stream = not is_file(args.output)
        file.write(weights.to_json(Path.cwd() if to_stream else Path(args.output).resolve().parent))
    print(_summary(weights), file=sys.stderr if to_stream else sys.stdout, flush=True)
    for warning in weights.tuning["warnings"]:
        logger.warning(warning)


def score_table(weights: Weights) -> str:
    record = weights.tuning
    metric, decoder = record["metric"], record["decoder"]

    def gain(difference: float) -> str:
        return format_score(difference, metric, "+")

    baseline = printable(record["baseline"] or "decoder")
    rows = [[counted(record["lists"], "list"), METRICS[metric].label, "", ""]]
    rows.append([baseline, format_score(decoder, metric), "", ""])
    rows.append(
        ["tuned", format_score(record["tuned"], metric), gain(record["tuned"] - decoder), ""]
    )
    if record["cross_validated"] is not None:
        low, high = map(gain, record["cross_validated_interval"])
        score = format_score(record["cross_validated"], metric)
        held_out = record["cross_validated_gain"]
        rows.append(["cross-validated", score, gain(held_out), f"95%: {low} to {high}"])
        for domain, own in record["domains"].items():
            rows.append(
                [f"- {printable(domain)}", "", gain(own["gain"]), counted(own["lists"], "list")]
            )
        if abs(record["cross_validated"] - held_out - decoder) > 1e-6:
            note = "The cross-validated gain is over the system that the other folds found best."
            return f"{table(rows)}\n\n{note}"
    return table(rows)


def _summary(weights: Weights) -> str:
    record = weights.tuning
    columns = [list(map(printable, row[:3])) for row in weight_rows(weights)]
    effects = ", ".join(_effect(name, **pair) for name, pair in record["side_effects"].items())
    parts = [
        score_table(weights),
        table(columns),
        negative_decoder_weight(weights),
        describe_risk(weights),
    ]
    return "\n\n".join([*filter(None, parts), f"Side effects: {effects}."])


def _effect(name: str, decoder: float, tuned: float) -> str:
    if name == "words":
        return f"length {tuned / max(decoder, 1) - 1:+.1%}"
    return f"{METRICS[name].label} {decoder:.2f} to {tuned:.2f}"
