"""Steps whose results are reused while their inputs, settings and software stay the same."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from fairseq_ext.errors import InputError
from fairseq_ext.files import content_hash, real_path, remove, write_lines
from fairseq_ext.store import key_of

logger = logging.getLogger(__name__)


class Bytes(NamedTuple):
    """The bytes that a step needs: of disk for its output and while it runs, and of memory."""

    lasting: int = 0
    passing: int = 0
    memory: int = 0


@dataclass(frozen=True)
class Step:
    """A part of `fit` that makes one output. Its `title` is for --verbose, and may be empty.

    `make` writes the output. It gets a folder for unfinished work, which survives a kill.
    """

    title: str
    output: Path
    inputs: Sequence[Path]
    settings: object  # As JSON. It names no path, so that a moved folder is still up to date.
    make: Callable[[Path], None]
    seconds: Callable[[], float] = lambda: 0.5  # An estimate, which may be slow to get.
    needs: Callable[[], Bytes] = Bytes  # An estimate too.


class Workspace:
    """The folder OUT. `work/` in it holds what only a further `fit` needs."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.models, self.work = folder, folder / "models", folder / "work"
        self._hashes: dict[Path, str] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder. The system releases the lock when its process ends, in whatever way."""
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.work / "lock").acquire(blocking=False)
        except Timeout:
            remedy = "Wait for it to end, or give another OUT"
            raise InputError(
                "another process is using this folder", remedy, path=self.folder
            ) from None
        except OSError as error:
            cause = f"cannot be written: {error.strerror}"
            raise InputError(cause, "Give a new or writable folder", path=self.folder) from None
        with lock:
            yield

    def protect(self, inputs: Iterable[Path], steps: Sequence[Step]) -> None:
        """Refuse a plan that would replace one of the user's files."""
        for path in inputs:
            if any(real_path(path).is_relative_to(real_path(step.output)) for step in steps):
                remedy = "Copy it elsewhere, or give another OUT"
                raise InputError("is an input, and would be overwritten", remedy, path=path)
        for path in (step.output for step in steps if self._is_shown(step.output)):
            was_begun = (self.work / "unfinished" / self._record(path).name).exists()
            if os.path.lexists(path) and not (self.has_made(path) or was_begun):
                remedy = "Move it, or give another OUT"
                raise InputError(
                    "was not written by `fit`, and would be replaced", remedy, path=path
                )

    def _is_shown(self, output: Path) -> bool:
        return not output.is_relative_to(self.work)

    def outdated(self, steps: Sequence[Step]) -> list[Step]:
        """Return the steps that have to run, or that read the output of one that has to."""
        found: list[Step] = []
        for step in steps:
            if any(other.output in step.inputs for other in found) or not self.is_current(step):
                found.append(step)
        return found

    def bytes_replaced(self, steps: Sequence[Step]) -> int:
        """Return the disk that these steps took in earlier runs, and take over or give back."""
        folders = [self.work / "unfinished" / self._record(step.output).name for step in steps]
        folders += [step.output for step in steps]
        return sum(
            file.stat().st_size for each in folders for file in each.rglob("*") if file.is_file()
        )

    def is_current(self, step: Step) -> bool:
        record = self._record(step.output)
        if not all(path.exists() for path in (record, step.output, *step.inputs)):
            return False
        return record.read_text() == f"{self._key(step)} {self._hash(step.output)}"

    def run(self, step: Step) -> None:
        if self.is_current(step):
            return
        key, record = self._key(step), self._record(step.output)
        unfinished = self.work / "unfinished" / record.name
        if not (unfinished / key).exists():
            remove(unfinished)  # It was begun with other inputs.
        self.discard(step.output)
        for folder in (unfinished / key, step.output.parent, record.parent):
            folder.mkdir(parents=True, exist_ok=True)
        step.make(unfinished / key)
        if step.output.exists():  # A step may find that its output cannot hold the result.
            write_lines(record, [f"{key} {self._hash(step.output)}"])
        remove(unfinished)

    def remember(
        self, name: str, inputs: Sequence[Path], settings: object, find: Callable[[], Any]
    ) -> Any:
        """Return what `find` gives, as JSON, from the last time if nothing has changed since."""
        output = self.work / "facts" / f"{name}.json"
        self.run(
            Step(
                name, output, inputs, settings, lambda _: write_lines(output, [json.dumps(find())])
            )
        )
        return json.loads(output.read_bytes())

    def timed(self, output: Path, lists: Iterable[Any], share: float = 1) -> Iterator[Any]:
        """Pass on this `share` of a step's lists, and record the time that a list takes."""
        start, count = time.perf_counter(), 0
        for nbest in lists:
            count += 1
            yield nbest
        if count:
            write_lines(self._pace(output), [str(share * (time.perf_counter() - start) / count)])

    def seconds_for_a_list(self, output: Path) -> float:
        return float(self._pace(output).read_text()) if self._pace(output).exists() else 0.0

    def _pace(self, output: Path) -> Path:
        return Path(f"{self._record(output)}.seconds")

    def discard(self, output: Path) -> None:
        """Remove a step's output. One that the user has changed is kept under another name."""
        record = self._record(output)
        is_there = self._is_shown(output) and output.exists() and record.exists()
        if is_there and not record.read_text().endswith(self._hash(output)):
            names = (f"edited{number if number > 1 else ''}.{output.name}" for number in count(1))
            copy = next(path for path in map(output.with_name, names) if not path.exists())
            output.rename(copy)
            logger.warning(f"{output} has been edited and is made anew. Yours is now {copy}.")
        remove(self._record(output))
        remove(output)
        self._hashes.pop(output, None)

    def has_made(self, output: Path) -> bool:
        return self._record(output).exists()

    def _record(self, output: Path) -> Path:
        return self.work / "done" / "-".join(output.relative_to(self.folder).parts)

    def _key(self, step: Step) -> str:
        facts = [step.settings, [self._hash(path) for path in step.inputs]]
        return key_of(json.dumps(facts, sort_keys=True))

    def _hash(self, path: Path) -> str:
        if path not in self._hashes:
            try:
                self._hashes[path] = content_hash(path)
            except OSError as error:
                cause = f"cannot be read: {error.strerror}"
                raise InputError(cause, "Check the path", path=error.filename) from None
        return self._hashes[path]
