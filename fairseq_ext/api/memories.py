"""Opening a translation memory: the one that `fit` kept, and the user's further files."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fairseq_ext.files import StrPath, content_hash
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.past import read_pairs
from fairseq_ext.store import Entry
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.text.memory.shelf import Shelf
from fairseq_ext.weights import Weights

logger = logging.getLogger(__name__)

GivenMemory = StrPath | Sequence[StrPath] | Memory | None

_BYTES_WORTH_STORING = 4_000_000  # A smaller file is indexed in about a second.


def open_memory(given: GivenMemory, weights: Weights | None) -> Memory | None:
    """Return the weights' memory with the given files after it, or None if there is neither."""
    if isinstance(given, Memory):
        return given
    paths = [given] if isinstance(given, str | os.PathLike) else given or []
    shelves = [Shelf.load(weights.memory)] if weights and weights.memory else []
    languages = weights.languages if weights else LanguagePair()
    shelves += [_shelf_of(Path(path), languages) for path in paths]
    return Memory(shelves) if shelves else None


def _shelf_of(path: Path, languages: LanguagePair) -> Shelf:
    """Read and index past translations from a file or a folder.

    The index of a large file is stored, so that the next start only maps it.
    """

    def index() -> Shelf:
        return Shelf.of(read_pairs([path], languages).pairs)

    with suppress(OSError):  # The reader tells what is wrong with a file, and a store is optional.
        files = path.rglob("*") if path.is_dir() else [path]
        if sum(each.stat().st_size for each in files) >= _BYTES_WORTH_STORING:
            entry = Entry("memory", (content_hash(path), path.suffixes, languages))
            return Shelf.load(entry.make(lambda folder: index().save(folder)))
    return index()
