"""`fairseq-ext translate`"""

import argparse
from collections.abc import Iterable

from fairseq_ext.api.translating import Inputs, Translator
from fairseq_ext.api.weighting import check_max_risk
from fairseq_ext.cli import arguments, picks
from fairseq_ext.cli.terminal import slow_progress
from fairseq_ext.errors import InputError
from fairseq_ext.lists.sentences import SOURCE_KEYS, read_sentences, stream_sentences
from fairseq_ext.lists.streaming import stream_lists
from fairseq_ext.tuning.columns import Ranking
from fairseq_ext.weights import Weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", required=True, metavar="PATH", help="the folder from `fit`, or its weights")
    add(
        "--route",
        metavar="NAME",
        help="one that `fit` compared (default: the one that it kept, or without lists the best "
        "that needs none)",
    )
    arguments.add_input(parser, references=False, needs_lists=False)
    arguments.add_features(parser, "a new file or model for a feature of the weights")
    picks.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    has_lists = bool(args.nbest or args.systems)
    if not (has_lists or args.source):
        raise InputError("there is nothing to translate", "Give --source FILE, or - for stdin")
    weights, specs = Weights.load(args.weights), arguments.features(args)
    options = arguments.scoring_options(args, specs + weights.models)
    # Otherwise the lists get their terms as they are read.
    glossary = args.glossary if args.stream or not has_lists else None
    translator = Translator(
        weights,
        args.route,
        specs,
        glossary=glossary,
        allow_faults=args.allow_faults,
        options=options,
    )
    # A missing --nbest shows here too, before any input is read.
    check_max_risk(args.max_risk, translator.risk_for(has_lists=has_lists))

    def rank() -> tuple[Iterable[Ranking], int]:
        if args.stream:
            return translator.stream(_stream(args, weights)), 0
        inputs = arguments.open_lists(args, weights) if has_lists else _sources(args)
        return translator.rank(inputs, progress=slow_progress), 0

    picks.write(args, rank)


def _stream(args: argparse.Namespace, weights: Weights) -> Inputs:
    if args.nbest:
        return stream_lists(args.nbest, args.source, arguments.reading_options(args, weights))
    return stream_sentences(args.source, SOURCE_KEYS, args.text_key)


def _sources(args: argparse.Namespace) -> list[str]:
    """Blank lines at the end are kept too, so that the output has as many lines as the source."""
    file = read_sentences(args.source, SOURCE_KEYS, args.text_key)
    if not file.filled:
        raise InputError("holds no sentences", "Give one on each line", path=file.name)
    return [file[index] for index in range(len(file))]
