"""What `rerank` and `translate` write of each ranked list, and the flags that say so."""

import argparse
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from fairseq_ext.api.outputs import OUTPUTS, Output
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output
from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.nbest import ERROR
from fairseq_ext.lists.writing import as_lines
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.tuning.columns import Ranking

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", help="(default: stdout)")
    add = parser.add_argument_group("what to write").add_argument
    add(
        "--to",
        choices=OUTPUTS,
        help="text is the pick; jsonl adds its system, score and each column's share, and keeps "
        "line breaks; lists and moses are the lists in their new order; pairs are the best and the "
        "worst, for DPO (default: jsonl if the output's name ends so, or else text)",
    )
    add("--top", type=arguments.positive, metavar="K", help="the K best hypotheses of each list")
    add(
        "--prompt",
        metavar="TEXT",
        help="for pairs: goes before the source, or around it at {source}",
    )
    add(
        "--stream",
        action="store_true",
        help="write each list's result to stdout as soon as the list is read, as from a pipe",
    )
    arguments.add_join_lines(parser)
    arguments.add_allow_faults(parser)


def write(args: argparse.Namespace, rank: Callable[[], tuple[Iterable[Ranking], int]]) -> None:
    """`rank` gives the rankings and the first one's position. It runs after these checks."""
    is_json = (args.output or "").endswith((".jsonl", ".jsonl.gz"))
    kind = args.to or ("jsonl" if is_json else "text")
    if args.prompt is not None and kind != "pairs":
        raise InputError("--prompt is for pairs", "Give --to pairs, or a feature its prompt=")
    if args.stream and (args.systems or args.output or vars(args).get("num_shards")):
        remedy = "Leave out --systems, --output and --num-shards"
        raise InputError("--stream reads --nbest or --source, and writes to stdout", remedy)
    written = Output(args.top, Prompt.parse(args.prompt or ""))
    lines_of = partial(OUTPUTS[kind], written)
    errors: list[str] = []
    if args.stream:
        for line in as_lines(
            _noting_errors(rank()[0], errors), lines_of, join_lines=args.join_lines
        ):
            print(line, end="", flush=True)
    else:
        with output(args.output) as file:
            rankings, start = rank()
            file.writelines(as_lines(rankings, lines_of, start, join_lines=args.join_lines))
    if count := written.lists_without_a_pair:
        logger.warning(f"No pair is written for {counted(count, 'list')} without a worse text.")
    if errors:
        raise InputError(f"{counted(len(errors), 'line')} of the stream got no translation")


def _noting_errors(rankings: Iterable[Ranking], errors: list[str]) -> Iterator[Ranking]:
    for ranking in rankings:
        if not ranking.nbest.hypotheses and ERROR in ranking.nbest.extra:
            errors.append(ranking.nbest.extra[ERROR])
            logger.warning(errors[-1])
        yield ranking
