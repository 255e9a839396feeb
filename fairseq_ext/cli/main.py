"""Finds the command, runs it, and turns a user's mistake into one line."""

import argparse
import atexit
import gc
import io
import logging
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from fairseq_ext import __version__
from fairseq_ext.errors import InputError, escape_controls

# Each is a module here with `add_arguments(parser)` and `run(args)`, imported only when chosen.
COMMANDS = {
    "demo": "run `fit` on a small data set that comes with the package",
    "inspect": "show what an n-best file holds, and how much reranking could gain",
    "fit": "train rerankers, tune their weights and judge the result, from one folder",
    "translate": "translate new text by the route that `fit` kept",
    "tune": "find weights for the decoder's score and other features",
    "rerank": "write the best hypothesis of each list",
    "evaluate": "compare translations with the decoder's and the oracle's picks",
    "table": "write a paper's table: what each feature gives, and what longer lists do",
    "score": "store feature columns with the lists, so that slow features run once",
    "convert": "write n-best lists in another format",
    "generate": "make n-best lists or samples with a translation model or an LLM",
    "export": "write a checkpoint as safetensors, config and tokenizer",
    "user-dir": "print the path that fairseq's --user-dir takes",
    "doctor": "show versions and devices, and name the remedy for a known bad combination",
}
# Under torchrun, these share their scoring.
_SCORING_COMMANDS = ("score", "tune", "rerank", "fit", "translate")
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("fairseq_ext"), _Messages()
    level, logger.propagate = logger.level, False
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with _rare_collections():
            return _run(sys.argv[1:] if argv is None else argv)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Spare most searches for cycles, which walk the million objects of torch and transformers."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would search several times more as it ends.
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _run(argv: Sequence[str]) -> int:
    try:
        args = _parser(argv).parse_args(argv)
        if vars(args).keys() & {"output", "html", "table"}:
            from fairseq_ext.cli.overwriting import refuse_to_overwrite_inputs

            refuse_to_overwrite_inputs(args)
        if argv[0] in _SCORING_COMMANDS and not getattr(args, "num_shards", None):
            from fairseq_ext.features.ranks import run_on_first_rank

            run_on_first_rank(lambda: args.run(args))
        else:
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would complain again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13  # What a shell reports for SIGPIPE.
    except (InputError, OSError) as error:
        print(f"fairseq-ext: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairseq-ext",
        description="Rerank n-best machine translation hypotheses.",
        epilog="`fairseq-ext COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        # An abbreviation that works today could clash with tomorrow's flag.
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if name in argv[:1]:
            module = import_module(f"fairseq_ext.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run, command=shlex.join(["fairseq-ext", *argv]))
    return parser


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # It keeps a progress bar below the message.

        # Each training of `fit` reads the same files, and would warn of them again.
        if vars(record).get("is_from_training") and record.getMessage() in self._shown:
            return
        self._shown.add(record.getMessage())
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(f"fairseq-ext: {kind}{escape_controls(record.getMessage())}", file=sys.stderr)
