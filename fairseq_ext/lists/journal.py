"""The finished lists of a run, kept in a file so that it can be interrupted and resumed."""

import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.formats.json_lines import from_record, to_json
from fairseq_ext.lists.nbest import NBestList

logger = logging.getLogger(__name__)


class Journal:
    """A line of settings, then a JSON line for each list. `file` is open to read and append."""

    def __init__(self, file: IO[bytes], settings: Mapping[str, object]) -> None:
        self._file = file
        self._offsets: dict[int | str, int] = {}
        header = json.dumps({"unfinished lists": settings}, sort_keys=True).encode() + b"\n"
        file.seek(0)
        first = file.readline()
        if first != header and not header.startswith(first):
            raise InputError(
                "holds an unfinished run with another model, source or settings",
                "Repeat that run's command to finish it, or delete the file",
                path=file.name,
            )
        end = len(header) if first == header else 0
        for line in file:
            try:
                list_id = json.loads(line)["id"]
            except (ValueError, KeyError, TypeError):
                break
            if not line.endswith(b"\n"):
                break
            self._offsets[list_id], end = end, end + len(line)
        file.truncate(end)  # A kill may have left half a line.
        if not end:
            file.write(header)

    def __contains__(self, list_id: object) -> bool:
        return list_id in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, nbest: NBestList) -> None:
        self._offsets[nbest.id] = self._file.seek(0, 2)
        self._file.write(f"{to_json(nbest)}\n".encode())
        self._file.flush()

    def read(self, list_id: int) -> NBestList:
        self._file.seek(self._offsets[list_id])
        return from_record(json.loads(self._file.readline()), 0)


@contextmanager
def open_journal(path: StrPath | None, settings: Mapping[str, object]) -> Iterator[Journal]:
    with tempfile.TemporaryFile("a+b") if path is None else Path(path).open("a+b") as file:
        journal = Journal(file, settings)
        try:
            yield journal
        except BaseException:
            if path is not None and len(journal):
                logger.info(f"{path} keeps {len(journal):,} lists. The same command resumes.")
            elif path is not None:
                Path(path).unlink()
            raise
