"""`fairseq-ext demo`"""

import argparse
import logging
import shlex
from pathlib import Path

from fairseq_ext import fitting
from fairseq_ext.cli import fit

logger = logging.getLogger(__name__)

DATA = Path(fitting.__file__).with_name("demo_data")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "out", metavar="OUT", nargs="?", default="out/demo", help="(default: out/demo)"
    )


def run(args: argparse.Namespace) -> None:
    words = ["--examples", "4", "--", str(DATA), args.out]
    logger.info(
        "The demo's sentence pairs are model-written and all about rail travel, so its gain is no "
        "benchmark. It is this command:\n  fairseq-ext fit %s",
        shlex.join(words),
    )
    fit.add_arguments(parser := argparse.ArgumentParser())
    parser.set_defaults(command=args.command)
    fit.run(parser.parse_args(words))
