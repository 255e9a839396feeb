"""The finished work of a run, kept in a file so that it can be interrupted and resumed."""

import fcntl
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import StrPath, is_open_as, needing_room
from fairseq_ext.lists.formats.json_lines import from_record, to_json
from fairseq_ext.lists.nbest import NBestList

logger = logging.getLogger(__name__)


class Journal:
    """A file of a run's finished work, from which the run can resume.

    It has a line of settings, then a JSON line for each list, or for the scores of a chunk of
    lists. `file` is open to read and append. `path` is None if the file is temporary.
    """

    def __init__(self, file: IO[bytes], path: Path | None) -> None:
        self._file, self.path = file, path
        self._offsets: dict[int | str, int] = {}
        self._chunks, self._is_begun = 0, False

    def begin(self, settings: Mapping[str, object]) -> None:
        """Take up what a run with the same settings has left. Any other run's work is refused."""
        header = json.dumps({"unfinished lists": settings}, sort_keys=True).encode() + b"\n"
        self._file.seek(0)
        first = self._file.readline()
        if first != header and not header.startswith(first):
            raise InputError(
                "holds an unfinished run with another model, source or settings",
                "Repeat that run's command to finish it, or delete the file",
                path=self.path,
            )
        end, self._is_begun = len(header) if first == header else 0, True
        for line in self._file:
            try:
                key = (record := json.loads(line))["id"]
            except (ValueError, KeyError, TypeError):
                break
            if not line.endswith(b"\n"):
                break
            self._offsets[key], end = end, end + len(line)
            self._chunks += "scores" in record
        self._file.truncate(end)  # A kill or a full disk may have left half a line.
        if not end:
            self._append(header)

    def __contains__(self, key: object) -> bool:
        return key in self._offsets

    @property
    def count_lists(self) -> int:
        return len(self._offsets) - self._chunks

    @property
    def contents(self) -> str:
        """A phrase that counts the journal's lists and scores, or "" if it holds none."""
        parts = [counted(self.count_lists, "list")] if self.count_lists else []
        if self._chunks:
            parts.append(f"{counted(self._chunks, 'batch', 'batches')} of scores")
        return " and ".join(parts)

    def add(self, nbest: NBestList) -> None:
        self._offsets[nbest.id] = self._append(f"{to_json(nbest)}\n".encode())

    def read(self, list_id: int | str) -> NBestList:
        return from_record(json.loads(self._line(list_id)), 0)

    def add_scores(self, key: str, scores: Sequence[np.ndarray]) -> None:
        record = {"id": key, "scores": [np.asarray(own).tolist() for own in scores]}
        self._offsets[key] = self._append(f"{json.dumps(record)}\n".encode())
        self._chunks += 1

    def read_scores(self, key: str) -> list[np.ndarray]:
        return list(map(np.array, json.loads(self._line(key))["scores"]))

    def delete(self) -> None:
        """Delete the file, unless it holds another run's work."""
        if self.path and (self._is_begun or not self._file.seek(0, 2)):
            self.path.unlink(missing_ok=True)

    def _append(self, line: bytes) -> int:
        with needing_room(self.path):
            offset = self._file.seek(0, 2)
            self._file.write(line)
            self._file.flush()
        return offset

    def _line(self, key: int | str) -> bytes:
        self._file.seek(self._offsets[key])
        return self._file.readline()


@contextmanager
def open_journal(
    given: Journal | StrPath | None, settings: Mapping[str, object]
) -> Iterator[Journal]:
    """Begin a journal: one that is held already, one at a path, or for None a temporary one."""
    if isinstance(given, Journal):
        given.begin(settings)
        yield given
    else:
        with hold_journal(given) as journal:
            journal.begin(settings)
            yield journal


@contextmanager
def hold_journal(path: StrPath | None) -> Iterator[Journal]:
    """Open a journal and lock other runs out. After an error its file stays, unless empty."""
    place = None if path is None else Path(path)
    file = _open_locked(place) if place else tempfile.TemporaryFile("a+b")  # noqa: SIM115
    journal = Journal(file, place)
    try:
        yield journal
    except BaseException:
        if not journal.contents:
            journal.delete()
        elif place:
            logger.info(f"{place} keeps {journal.contents}. The same command resumes.")
        raise
    finally:
        with suppress(OSError):  # It would try again to write what a full disk has refused.
            file.close()


def _open_locked(path: Path) -> IO[bytes]:
    """Open a file to read and append, under an exclusive lock.

    The system releases the lock when its process ends, in whatever way.
    """
    while True:
        try:
            file = path.open("a+b")
        except OSError as error:
            cause = f"cannot be written: {error.strerror}"
            raise InputError(cause, "Make room there, or write elsewhere", path=path) from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            remedy = "Wait for it to end, or give another output"
            raise InputError("another run is writing this", remedy, path=path) from None
        except OSError:  # The file system has no locks.
            return file
        if is_open_as(path, file.fileno()):
            return file
        file.close()  # A run that ended just now has deleted it.
