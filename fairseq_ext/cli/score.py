"""`fairseq-ext score`"""

import argparse

from fairseq_ext.api import prepare_features
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.errors import InputError
from fairseq_ext.feature_loading import load_feature
from fairseq_ext.nbest.formats.json_lines import to_json
from fairseq_ext.rerank.columns import compute_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    arguments.add_features(parser, "a feature to store; it replaces a column of the same name")
    parser.add_argument("--output", metavar="FILE", help="JSON Lines (default: stdout)")
    arguments.add_tokenizer(parser)
    arguments.add_shards(parser)


def run(args: argparse.Namespace) -> None:
    specs = prepare_features(arguments.features(args), args.metric_tokenize)
    if not specs:
        raise InputError("there is nothing to score", "Give at least one --feature")
    with output(args.output) as file:
        lists = arguments.open_shard(args, allow_gaps=True)
        options = arguments.scoring_options(args, specs)
        features = [(spec, load_feature(spec, options)) for spec in specs]
        for scored in compute_columns(lists, features, progress):
            for name, column in scored.computed.items():
                for hypothesis, value in zip(scored.nbest.hypotheses, column.tolist(), strict=True):
                    hypothesis.features[name] = value
            file.write(f"{to_json(scored.nbest)}\n")
