"""`fairseq-ext rerank`"""

import argparse
import logging
from collections.abc import Iterator
from functools import partial

from fairseq_ext.api import Reranker
from fairseq_ext.api.outputs import OUTPUTS, Output
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.streaming import stream_lists
from fairseq_ext.lists.writing import as_lines
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.weights import Weights, drnmt_weights

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser, references=False)
    arguments.add_features(
        parser,
        "the one feature to pick by, or with --weights a new file or model for one of theirs",
    )
    parser.add_argument(
        "--weights",
        metavar="PATH",
        help="from `tune`, or the folder from `fit` (default: the decoder's best by score)",
    )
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
    arguments.add_reuse_scores(parser)
    arguments.add_tokenizer(parser)
    arguments.add_shards(parser)
    group = parser.add_argument_group(
        "DrNMT's rule, in place of --weights",
        "W * the decoder's base-2 score / words ** P + the score of one reranker",
    )
    group.add_argument("--fw-weight", type=float, metavar="W", help="as in drnmt_rerank.py")
    group.add_argument("--lenpen", type=float, metavar="P", help="(default: 1)")


def run(args: argparse.Namespace) -> None:
    specs = arguments.features(args)
    weights = None if args.weights is None else Weights.load(args.weights)
    if args.fw_weight is not None:
        if weights is not None:
            raise InputError("--fw-weight takes the place of --weights", "Give one of them")
        lenpen = 1.0 if args.lenpen is None else args.lenpen
        weights, specs = drnmt_weights(specs, args.fw_weight, lenpen), []
    elif args.lenpen is not None:
        raise InputError("--lenpen has no effect by itself", "Give --fw-weight too")
    is_json = (args.output or "").endswith((".jsonl", ".jsonl.gz"))
    kind = args.to or ("jsonl" if is_json else "text")
    if args.prompt is not None and kind != "pairs":
        raise InputError("--prompt is for pairs", "Give --to pairs, or a feature its prompt=")
    written = Output(args.top, Prompt.parse(args.prompt or ""))

    def load() -> Reranker:
        options = arguments.scoring_options(args, specs + (weights.features if weights else []))
        return Reranker(
            weights,
            specs,
            tokenize=args.metric_tokenize,
            reuse_scores=args.reuse_scores,
            options=options,
        )

    write = partial(OUTPUTS[kind], written)
    if args.stream:
        for line in as_lines(load().stream(_open_stream(args)), write):
            print(line, end="", flush=True)
    else:
        with output(args.output) as file:
            lists = arguments.open_shard(args)
            start = lists.start if isinstance(lists, Shard) else 0
            file.writelines(as_lines(load().rank(lists, progress=progress), write, start))
    if count := written.lists_without_a_pair:
        logger.warning(f"No pair is written for {counted(count, 'list')} without a worse text.")


def _open_stream(args: argparse.Namespace) -> Iterator[NBestList]:
    if args.systems or args.output or args.num_shards:
        remedy = "Leave out --systems, --output and --num-shards"
        raise InputError("--stream reads --nbest and writes to stdout", remedy)
    return stream_lists(args.nbest, args.source, ReadingOptions.of(args))
