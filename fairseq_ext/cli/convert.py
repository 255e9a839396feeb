"""`fairseq-ext convert`"""

import argparse

from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.lists.writing import WRITERS, as_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    parser.add_argument(
        "--to",
        choices=WRITERS,
        default="jsonl",
        help="plain is one hypothesis a line; sources and references repeat theirs to match it "
        "(default: jsonl)",
    )
    parser.add_argument("--output", metavar="FILE", help="(default: stdout)")
    arguments.add_join_lines(parser)


def run(args: argparse.Namespace) -> None:
    with output(args.output) as file:
        lists = arguments.open_lists(args, allow_gaps=True)
        shown = progress(lists, "lists", len(lists))
        file.writelines(as_lines(shown, WRITERS[args.to], join_lines=args.join_lines))
