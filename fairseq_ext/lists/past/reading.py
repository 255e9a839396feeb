"""The approved pairs of several files, in whichever formats."""

import logging
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from fairseq_ext.errors import InputError, counted, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.language_choice import ANY_LANGUAGES, direction, filled
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.past.entries import Entries
from fairseq_ext.lists.past.formats import SUFFIXES, has_known_suffix, read_file
from fairseq_ext.text.memory.pairs import Pair

logger = logging.getLogger(__name__)


@dataclass
class PastTranslations:
    """Approved pairs in the order of their files. `place` tells where each one stands."""

    languages: LanguagePair = LanguagePair()
    pairs: list[Pair] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    _starts: list[int] = field(default_factory=list)
    _lines: "array[int]" = field(default_factory=lambda: array("Q"))

    def add(self, path: Path, entries: Entries) -> None:
        self.languages = filled(self.languages, entries.languages)
        self.files.append(path)
        self._starts.append(len(self.pairs))
        self.pairs += entries.pairs
        self._lines += entries.lines
        self.left_out += entries.left_out

    def place(self, index: int) -> tuple[Path, int]:
        """Return the file and the line of a pair."""
        return self.files[bisect_right(self._starts, index) - 1], self._lines[index]

    @property
    def summary(self) -> str:
        name = self.files[0] if len(self.files) == 1 else counted(len(self.files), "file")
        read = f"{counted(len(self.pairs), 'approved pair')} {direction(self.languages)}".strip()
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.left_out.items())
        return f"{name}: read {read}." + (f" Left out: {causes}." if causes else "")


def read_pairs(
    paths: StrPath | Iterable[StrPath], languages: LanguagePair = ANY_LANGUAGES
) -> PastTranslations:
    """Read PO, XLIFF, TMX and tables, or folders of them, and log what is left out.

    The first file to name a language settles it for the rest, unless `languages` has.
    """
    past = PastTranslations(languages)
    for path in find_files(paths):
        with located(path):
            past.add(path, read_file(path, past.languages))
    if past.files:
        logger.log(logging.INFO if past.pairs else logging.WARNING, past.summary)
    return past


def find_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Return each file once. A folder stands for those with a known suffix, at any depth."""
    found: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | PathLike) else paths):
        if not path.exists():
            raise InputError("no such file or folder", "Check the path", path=path)
        files = files_in(path) if path.is_dir() else [path]
        if not files:
            remedy = f"Put files there that end in {', '.join(SUFFIXES)}"
            raise InputError("holds no past translations", remedy, path=path)
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def files_in(folder: Path) -> list[Path]:
    """Return the files with a known suffix under a folder, at any depth.

    Hidden files, and the lock files of office programs, are left out.
    """
    return sorted(
        path
        for path in folder.rglob("*")
        if has_known_suffix(path)
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
