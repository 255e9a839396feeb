"""`fairseq-ext score`"""

import argparse

from fairseq_ext.api import score_lists
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.json_lines import to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    arguments.add_features(parser, "a feature to store; it replaces a column of the same name")
    parser.add_argument("--output", metavar="FILE", help="JSON Lines (default: stdout)")
    arguments.add_tokenizer(parser)
    arguments.add_shards(parser)


def run(args: argparse.Namespace) -> None:
    specs = arguments.features(args)
    if not specs:
        raise InputError("there is nothing to score", "Give at least one --feature")
    with output(args.output) as file:
        lists = arguments.open_shard(args, allow_gaps=True)
        options = arguments.scoring_options(args, specs)
        for nbest in score_lists(
            lists, specs, tokenize=args.metric_tokenize, options=options, progress=progress
        ):
            file.write(f"{to_json(nbest)}\n")
