"""Lists from a pipe, each as soon as it is whole."""

from collections.abc import Iterator

from fairseq_ext.errors import InputError, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.answers import keep_answers
from fairseq_ext.lists.cleaning import Cleaner, ReadingOptions
from fairseq_ext.lists.formats import READERS, detect
from fairseq_ext.lists.formats.base import Lines
from fairseq_ext.lists.lines import display_name
from fairseq_ext.lists.nbest import ERROR, NBestList
from fairseq_ext.lists.sources import stream_sources
from fairseq_ext.text.subwords import join_plain_marks

_IN_ORDER = "A stream must be in source order and whole. Leave out --stream to have it sorted"


def stream_lists(
    path: StrPath, source: StrPath | None, options: ReadingOptions
) -> Iterator[NBestList]:
    """Yield each list of a pipe as soon as it is whole.

    The format is told from the first line, and an error shows only when its line comes.

    A bad JSON line gives an empty list with an `error` in its `extra`, and the stream goes on.
    """
    options.check([path, source])
    lines = Lines(path, beam=options.beam, is_forced=options.format is not None, sample_lines=1)
    format = options.format or detect(lines.sample)
    if format == "plain" and not (options.format or options.beam):  # Then it is a bad JSON line.
        format = "jsonl"
    reader, cleaner = READERS[format], Cleaner(lines.name, options)
    sources = iter(()) if source is None else stream_sources(source, options.text_key)
    expected: tuple[int, ...] = (0, 1) if reader.first_id is None else (reader.first_id,)
    has_begun = False
    try:
        for line, nbest in reader.read(lines):
            lines.list_characters = 0
            if ERROR in nbest.extra and not nbest.hypotheses:  # It may or may not have had an id.
                nbest.id, expected = (
                    expected[-1] if has_begun else nbest.id,
                    (*expected, expected[-1] + 1),
                )
            elif isinstance(nbest.id, int):
                if nbest.id not in expected:
                    cause = f"found id {nbest.id} where {expected[0]} was due"
                    raise InputError(cause, _IN_ORDER, line=line)
                expected, has_begun = (nbest.id + 1,), True
            cleaner.clean(nbest, line)
            if source is not None:
                if (own := next(sources, None)) is None:
                    raise _unequal(source, "fewer")
                nbest.source, nbest.extra = own.source, own.extra | nbest.extra
                if own.source is None:
                    nbest.hypotheses, nbest.extra[ERROR] = [], own.extra[ERROR]
            if options.cleans:
                nbest.source = nbest.source and join_plain_marks(nbest.source)
                keep_answers(nbest)
            yield nbest
    except InputError:
        with located(lines.name, lines.number):  # `lines.locate` would wait for the pipe.
            raise
    cleaner.warn()
    if source is not None and any(each.source is None or each.source.strip() for each in sources):
        raise _unequal(source, "more")


def _unequal(source: StrPath, which: str) -> InputError:
    remedy = "Check that both belong to the same split"
    return InputError(f"has {which} lines than there are lists", remedy, path=display_name(source))
