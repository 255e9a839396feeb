"""`fairseq-ext translate`"""

import argparse
from functools import partial

from fairseq_ext.api.translating import Inputs, Translator
from fairseq_ext.api.weighting import check_max_risk
from fairseq_ext.cli import arguments, catalogues, picks
from fairseq_ext.cli.terminal import resumable, slow_progress
from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import display_name
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.lists.sources import read_sources, stream_sources
from fairseq_ext.lists.streaming import stream_lists
from fairseq_ext.lists.writing import has_line_break, source_with_line_break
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
    parser.set_defaults(resumes=True)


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
        memory=args.memory,
        allow_faults=args.allow_faults,
        options=options,
    )
    # A missing --nbest shows here too, before any input is read.
    check_max_risk(args.max_risk, translator.risk_for(has_lists=has_lists), weights)
    # Our writers keep a source's line breaks, so the output must be able to.
    as_lines = picks.refuses_line_breaks(args) and translator.writes(has_lists=has_lists)
    if args.stream and not catalogues.are_given(args):
        picks.write(args, lambda: (translator.stream(_stream(args, weights, as_lines)), 0))
        return
    with resumable(args.output) as journal:
        rank = partial(translator.rank, progress=slow_progress, journal=journal)
        if catalogues.are_given(args):
            catalogues.write(args, weights, rank)
        else:
            picks.write(args, lambda: (rank(_read(args, weights, as_lines)), 0))


def _stream(args: argparse.Namespace, weights: Weights, as_lines: bool) -> Inputs:
    if args.nbest:
        return stream_lists(args.nbest, args.source, arguments.reading_options(args, weights))
    return stream_sources(args.source, args.text_key, as_lines=as_lines)


def _read(args: argparse.Namespace, weights: Weights, as_lines: bool) -> Inputs:
    if not (args.nbest or args.systems):
        return read_sources(args.source, args.text_key, as_lines=as_lines)
    lists = arguments.open_lists(args, weights, keeps_keys=True)
    if as_lines:
        _refuse_line_breaks(lists, display_name(args.source or args.nbest or args.systems[0]))
    return lists


def _refuse_line_breaks(lists: Lists, name: str) -> None:
    for line, nbest in enumerate(lists, 1):
        if has_line_break(nbest.source or ""):
            raise source_with_line_break(name, line)
