"""What `rerank` and `translate` write of each ranked list, and the flags that say so."""

import argparse
import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from fairseq_ext.api.judging import start_survey
from fairseq_ext.api.outputs import OUTPUTS, Output
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import is_file, output
from fairseq_ext.errors import InputError, counted
from fairseq_ext.evaluation.watching import Watch
from fairseq_ext.files import check_writable, needing_room
from fairseq_ext.lists.writing import as_lines
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.tuning.columns import Ranking

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", help="(default: stdout)")
    parser.add_argument(
        "--memory",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="approved translations, in PO, XLIFF, TMX or tables. They count beside those that "
        "`fit` kept, and a later file corrects an earlier one",
    )
    add = parser.add_argument_group("what to write").add_argument
    add(
        "--to",
        choices=OUTPUTS,
        help="text is the pick; jsonl adds its system, score, risk and faults, and keeps "
        "line breaks; lists and moses are the lists in their new order; pairs are the best and the "
        "worst, for DPO (default: jsonl if the output's name ends so, the format of a PO or XLIFF "
        "input, or else text)",
    )
    add("--top", type=arguments.positive, metavar="K", help="the K best hypotheses of each list")
    add(
        "--prompt",
        metavar="TEXT",
        help="for pairs: goes before the source, or around it at {source}",
    )
    add("--chat-template", action="store_true", help="for pairs: write messages, for a chat model")
    add(
        "--stream",
        action="store_true",
        help="write each list's result to stdout as soon as the list is read, as from a pipe",
    )
    add(
        "--max-risk",
        type=float,
        metavar="P",
        help="ask for a review of the picks with a higher risk",
    )
    add(
        "--html", metavar="REPORT", help="also write a page with the faults and the picks to review"
    )
    arguments.add_join_lines(parser)
    arguments.add_allow_faults(parser)


def asked_kind(args: argparse.Namespace) -> str | None:
    is_json = (args.output or "").endswith((".jsonl", ".jsonl.gz"))
    return args.to or ("jsonl" if is_json else None)


def _kind(args: argparse.Namespace) -> str:
    return asked_kind(args) or "text"


def refuses_line_breaks(args: argparse.Namespace) -> bool:
    """Whether the output has a text on each line, and --join-lines is not given."""
    return _kind(args) in ("text", "moses") and not args.join_lines


def write(args: argparse.Namespace, rank: Callable[[], tuple[Iterable[Ranking], int]]) -> None:
    """Check the output's flags, then rank the lists and write the result.

    `rank` gives the rankings and the first one's position.
    """
    kind = _kind(args)
    if (args.prompt is not None or args.chat_template) and kind != "pairs":
        raise InputError(
            "--prompt and --chat-template are for pairs",
            "Give --to pairs, or a feature its prompt=",
        )
    if args.stream and (args.systems or args.output or vars(args).get("num_shards")):
        remedy = "Leave out --systems, --output and --num-shards"
        raise InputError("--stream reads --nbest or --source, and writes to stdout", remedy)
    written = Output(args.top, Prompt.parse(args.prompt or "", args.chat_template), args.max_risk)
    lines_of = partial(OUTPUTS[kind], written)
    watch = start_watch(args)
    if args.stream:
        for line in as_lines(watch.over(*rank()), lines_of, join_lines=args.join_lines):
            with needing_room("stdout"):
                print(line, end="", flush=True)
    else:
        with output(args.output) as file:
            rankings, start = rank()
            file.writelines(
                as_lines(watch.over(rankings, start), lines_of, start, join_lines=args.join_lines)
            )
    if count := written.lists_without_a_pair:
        logger.warning(f"No pair is written for {counted(count, 'list')} without a worse text.")
    if lost := ", ".join(sorted(written.lost_features)):
        logger.info(f"The shorter lists are written without {lost}, which needs scoring again.")
    write_page(args, watch)
    watch.report(args.html, has_details=kind == "jsonl")


def start_watch(args: argparse.Namespace, *, fills_catalogue: bool = False) -> Watch:
    if args.html:
        if args.html == "-":
            raise InputError("--html cannot go to stdout beside the picks", "Give it a file")
        check_writable(args.html)
    survey = start_survey(args.max_risk, shows_every_pick=fills_catalogue) if args.html else None
    if survey and fills_catalogue:
        survey.file = Path(args.output).name if is_file(args.output) else "the filled file"
    return Watch(args.max_risk, survey, bool(args.glossary), fills_catalogue)


def write_page(args: argparse.Namespace, watch: Watch) -> None:
    if watch.survey:
        from fairseq_ext.evaluation.report import render

        with output(args.html) as file:
            file.write(render("survey.html", {"survey": watch.survey}))
