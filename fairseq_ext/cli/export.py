"""`fairseq-ext export`"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file that fairseq-train wrote")
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")


def run(args: argparse.Namespace) -> None:
    from fairseq_ext.loading import export_model

    export_model(args.checkpoint, args.folder)
