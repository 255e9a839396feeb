"""Translators' own files, read for their strings and written back with the gaps filled."""

from pathlib import Path

from fairseq_ext.errors import InputError, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.catalogues.base import Catalogue, Filling, Message, State
from fairseq_ext.lists.catalogues.content import read_bytes
from fairseq_ext.lists.catalogues.po.catalogue import PoCatalogue
from fairseq_ext.lists.catalogues.xliff.catalogue import XliffCatalogue

__all__ = [
    "Catalogue",
    "Filling",
    "Message",
    "State",
    "format_of",
    "is_catalogue",
    "open_catalogue",
]

CATALOGUES: dict[str, type[Catalogue]] = {
    ".po": PoCatalogue,
    ".pot": PoCatalogue,
    ".xlf": XliffCatalogue,
    ".xliff": XliffCatalogue,
}


def format_of(path: StrPath) -> type[Catalogue] | None:
    """Return the kind of catalogue that a file's name stands for."""
    return CATALOGUES.get(Path(Path(path).name.lower().removesuffix(".gz")).suffix)


def is_catalogue(path: StrPath) -> bool:
    return format_of(path) is not None


def open_catalogue(path: StrPath, language: str = "") -> Catalogue:
    """Read a catalogue. `language` is its target language, in case it names none itself."""
    with located(path):
        if (kind := format_of(path)) is None:
            raise InputError("this is no catalogue", f"End its name in {', '.join(CATALOGUES)}")
        return kind(str(path), read_bytes(path), language)
