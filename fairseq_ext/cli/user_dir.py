"""`fairseq-ext user-dir`"""

import argparse
from pathlib import Path

import fairseq_ext


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Use it as: fairseq-train DATA --user-dir "$(fairseq-ext user-dir)" ...'


def run(args: argparse.Namespace) -> None:
    print(Path(fairseq_ext.__file__).parent)
