"""Lists from a pipe, each as soon as it is whole."""

from collections.abc import Iterator

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.cleaning import Cleaner
from fairseq_ext.lists.formats import READERS, detect
from fairseq_ext.lists.formats.base import Lines
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.reading import check_arguments
from fairseq_ext.lists.text import display_name, read_lines

_IN_ORDER = "A stream must be in source order and whole. Leave out --stream to have it sorted"


def stream_lists(
    path: StrPath,
    source: StrPath | None,
    *,
    format: str | None,
    beam: int | None,
    remove_bpe: str | None,
    unescape: bool,
) -> Iterator[NBestList]:
    """The format is told from the first line, and an error shows only when its line comes."""
    check_arguments([path, source], format, beam)
    lines = Lines(path, beam=beam, is_forced=format is not None, sample_lines=1)
    reader, cleaner = (
        READERS[format or detect(lines.sample)],
        Cleaner(lines.name, remove_bpe, unescape),
    )
    sources = iter(()) if source is None else read_lines(source)
    expected: tuple[int, ...] = (0, 1) if reader.first_id is None else (reader.first_id,)
    try:
        for line, nbest in reader.read(lines):
            lines.list_characters = 0
            if isinstance(nbest.id, int):
                if nbest.id not in expected:
                    cause = f"found id {nbest.id} where {expected[0]} was due"
                    raise InputError(cause, _IN_ORDER, line=line)
                expected = (nbest.id + 1,)
            cleaner.clean(nbest, line)
            if source is not None:
                nbest.source = next(sources, None)
                if nbest.source is None:
                    raise _unequal(source, "fewer")
            yield nbest
    except InputError as error:  # Looking for the end of the file would wait for the pipe.
        place = (error.path, error.line) if error.path else (lines.name, error.line or lines.number)
        raise InputError(error.cause, error.remedy, path=place[0], line=place[1]) from None
    cleaner.warn()
    if source is not None and any(map(str.strip, sources)):
        raise _unequal(source, "more")


def _unequal(source: StrPath, which: str) -> InputError:
    remedy = "Check that both belong to the same split"
    return InputError(f"has {which} lines than there are lists", remedy, path=display_name(source))
