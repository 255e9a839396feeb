"""`fairseq-ext tune`"""

import argparse
import logging
import sys
from pathlib import Path

from fairseq_ext import api
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import is_file, output, progress
from fairseq_ext.evaluation.summaries import tuning
from fairseq_ext.lists.cleaning import ReadingOptions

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
    print(tuning.describe(weights), file=sys.stderr if to_stream else sys.stdout, flush=True)
    for warning in weights.tuning["warnings"]:
        logger.warning(warning)
