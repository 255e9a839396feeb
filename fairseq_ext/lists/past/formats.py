"""The table of the formats that hold past translations."""

from collections.abc import Callable
from pathlib import Path

from fairseq_ext.lists.catalogues import CATALOGUES
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.other_formats import format_of
from fairseq_ext.lists.past.catalogue import read_catalogue
from fairseq_ext.lists.past.entries import Entries
from fairseq_ext.lists.past.table import read_table
from fairseq_ext.lists.past.tmx import read_tmx

_READERS: dict[str, Callable[[Path, LanguagePair], Entries]] = {
    **dict.fromkeys(CATALOGUES, read_catalogue),
    ".tmx": read_tmx,
    ".tsv": read_table,
    ".csv": read_table,
}
SUFFIXES = tuple(_READERS)


def has_known_suffix(path: Path) -> bool:
    return _suffix(path) in _READERS


def is_table(path: Path) -> bool:
    return _READERS.get(_suffix(path)) is read_table


def read_file(path: Path, wanted: LanguagePair) -> Entries:
    """Read the approved pairs of one file, in the format that its suffix names.

    A file with another suffix is known by its start, and is a table if that tells nothing.
    """
    if has_known_suffix(path):
        return _READERS[_suffix(path)](path, wanted)
    return (read_tmx if format_of(path) == "TMX" else read_table)(path, wanted)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
