"""`fairseq-ext rerank`"""

import argparse
import logging
from collections.abc import Iterable

from fairseq_ext.api import Reranker
from fairseq_ext.cli import arguments, catalogues, picks
from fairseq_ext.cli.terminal import progress
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.explaining import advice_to_translate
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.streaming import stream_lists
from fairseq_ext.tuning.columns import Ranking
from fairseq_ext.weights import Weights, drnmt_weights

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser, references=False)
    arguments.add_features(
        parser,
        "the one feature to pick by, or mbr and guards, or with --weights a new file or "
        "model for one of theirs",
    )
    parser.add_argument(
        "--weights",
        metavar="PATH",
        help="from `tune`, or the folder from `fit` (default: the decoder's best, or without "
        "scores MBR with the guards)",
    )
    picks.add_arguments(parser)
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

    def load() -> Reranker:
        if weights and (advice := advice_to_translate(weights)):
            logger.info(advice)
        options = arguments.scoring_options(args, specs + (weights.features if weights else []))
        settings = {"tokenize": args.metric_tokenize, "reuse_scores": args.reuse_scores}
        # Otherwise the lists get their terms as they are read.
        glossary = args.glossary if args.stream else None
        return Reranker(
            weights,
            specs,
            **settings,
            glossary=glossary,
            memory=args.memory,
            max_risk=args.max_risk,
            allow_faults=args.allow_faults,
            options=options,
        )

    def rank() -> tuple[Iterable[Ranking], int]:
        if args.stream:
            reading = arguments.reading_options(args, weights)
            return load().stream(stream_lists(args.nbest, args.source, reading)), 0
        lists = arguments.open_shard(args, weights, keeps_keys=True)
        return load().rank(lists, progress=progress), lists.start if isinstance(lists, Shard) else 0

    if catalogues.are_given(args):
        catalogues.write(args, weights, lambda lists: load().rank(lists, progress=progress))
    else:
        picks.write(args, rank)
