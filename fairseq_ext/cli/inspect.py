"""`fairseq-ext inspect`"""

import argparse

from fairseq_ext.api.judging import inspect_lists, survey_lists
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import progress
from fairseq_ext.evaluation.summaries import inspection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    arguments.add_metric(parser, "what measures the headroom")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments.add_scoring_options(parser.add_argument_group("for a learned metric"))


def run(args: argparse.Namespace) -> None:
    metric = (
        arguments.metric_name(args)
        if args.metric or args.target_scores or args.metric_model
        else None
    )
    file = arguments.open_lists(args, allow_gaps=True)
    lists = arguments.with_targets(file, args)
    result = inspect_lists(
        lists,
        metric=metric,
        tokenize=args.metric_tokenize,
        baseline=args.baseline,
        options=arguments.scoring_options(args, []),
        progress=progress,
    )
    survey = None
    if result.metric is None or args.glossary:
        survey = survey_lists(file, progress)
    show = inspection.as_json if args.json else inspection.describe
    print(show(result, survey, file))
