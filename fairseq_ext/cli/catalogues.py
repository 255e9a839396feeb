"""`translate` and `rerank` for a PO or XLIFF file, which they write back in its own format."""

import argparse
from collections.abc import Callable, Iterable
from itertools import count

from fairseq_ext.cli import picks
from fairseq_ext.cli.terminal import output
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.delivering import deliver
from fairseq_ext.lists.catalogues import format_of, is_catalogue
from fairseq_ext.lists.catalogues.job import Job, open_job
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.systems import name_systems
from fairseq_ext.lists.writing import has_line_break, source_with_line_break
from fairseq_ext.tuning.columns import Ranking
from fairseq_ext.weights import Weights

_FLAGS_FOR_LISTS = (
    "nbest stream num_shards shard_id errors format beam remove_bpe unescape text_key"
).split()
_FLAGS_FOR_LINES = "top prompt chat_template join_lines".split()

Rank = Callable[[list[NBestList]], Iterable[Ranking]]


def are_given(args: argparse.Namespace) -> bool:
    if any(map(is_catalogue, _inputs(args))):
        return True
    if kind := format_of(args.output or ""):
        remedy = f"Give a {kind.name} file to fill, or another name to the output"
        raise InputError("only a catalogue can be written as one", remedy, path=args.output)
    return False


def write(args: argparse.Namespace, weights: Weights | None, rank: Rank) -> None:
    _check_flags(args)
    job = open_job(
        args.source, args.systems or [], weights.languages if weights else LanguagePair()
    )
    if picks.asked_kind(args):
        if picks.refuses_line_breaks(args):
            _refuse_line_breaks(job)
        picks.write(args, lambda: (_ranked(job, args, rank), 0))
        return
    watch = picks.start_watch(args, fills_catalogue=True)
    with output(args.output) as file:
        delivery = deliver(job, _ranked(job, args, rank), watch)
        file.buffer.write(delivery.data)
    picks.write_page(args, watch)
    delivery.report()
    if job.lists:
        watch.report(args.html, has_details=True)


def _inputs(args: argparse.Namespace) -> list[str]:
    return list(map(str, filter(None, [args.source, *name_systems(args.systems or []).values()])))


def _check_flags(args: argparse.Namespace) -> None:
    is_filled = not picks.asked_kind(args)
    for name in _FLAGS_FOR_LISTS + (_FLAGS_FOR_LINES if is_filled else []):
        if (value := vars(args).get(name)) is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} is not for a catalogue", "Leave it out")
    first = next(filter(is_catalogue, _inputs(args)))
    for path in [*_inputs(args), *filter(is_catalogue, [args.output or ""])]:
        if format_of(path) is not format_of(first):
            cause = f"this is not in the format of {first}"
            raise InputError(cause, "Give files of one format", path=path)
    if is_catalogue(args.output or "") and not is_filled:
        cause = f"--to {args.to} writes no catalogue"
        raise InputError(cause, "Leave it out, or give the output another name", path=args.output)


def _refuse_line_breaks(job: Job) -> None:
    for message in (job.catalogue.messages[index] for index in job.indices):
        if has_line_break(message.source):
            raise source_with_line_break(str(job.catalogue.path), message.line)


def _ranked(job: Job, args: argparse.Namespace, rank: Rank) -> Iterable[Ranking]:
    lists = job.lists
    if args.glossary and args.systems:  # Otherwise the translator has it.
        glossary = Glossary.of(args.glossary, job.catalogue.languages)
        glossary.check_fits(len(lists))
        lists = list(map(glossary.attach, lists, count()))
    return rank(lists) if lists else []
