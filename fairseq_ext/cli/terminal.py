"""Output that appears whole or not at all, and progress bars."""

import gzip
import logging
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import IO, Any, TextIO

from fairseq_ext.errors import describe_time
from fairseq_ext.files import atomic_output, check_writable, is_stream, needing_room
from fairseq_ext.lists.journal import Journal, hold_journal

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES, _SECONDS_OF_A_PAUSE = 30, 0.01


@contextmanager
def output(path: str | None) -> Iterator[TextIO]:
    """Open a text file for `--output`: stdout for None or `-`, gzipped if its name ends in .gz.

    The text is held back until the block ends, so an error or a kill leaves nothing behind.
    """
    path = path or "-"
    if path != "-":
        check_writable(path)
    with needing_room(), tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as spool:
        with redirect_stdout(sys.stderr):  # What a library prints is not output.
            yield spool
        spool.seek(0)
        with needing_room("stdout" if path == "-" else path), _destination(path) as file:
            while block := spool.buffer.read(1 << 16):
                file.write(block)
            file.flush()


@contextmanager
def _destination(path: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path == "-":
        yield sys.stdout.buffer
    elif path.endswith(".gz"):
        with atomic_output(path) as raw, gzip.GzipFile("", "wb", 6, raw, 0) as packed:
            yield packed
    else:
        with atomic_output(path) as raw:
            yield raw


def is_file(path: str | None) -> bool:
    """Whether an output goes to a regular file, beside which others may lie."""
    return path not in (None, "-") and not is_stream(str(path))


def journal_path(path: str | None) -> str | None:
    """Where an output's unfinished work is kept."""
    return f"{path}.partial" if is_file(path) else None


@contextmanager
def resumable(path: str | None) -> Iterator[Journal | None]:
    """Hold the journal of the output that the block writes, and delete it upon success."""
    if not (path and (beside := journal_path(path))):
        yield None
        return
    check_writable(path)
    with hold_journal(beside) as journal:
        yield journal
        journal.delete()


def progress(
    items: Iterable[Any], description: str, total: int, unit: str = "lists"
) -> Iterable[Any]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    # Lists come in bursts, so only the overall rate gives a steady estimate.
    return tqdm(items, description, total, leave=False, unit=f" {unit}", smoothing=0, miniters=1)


def slow_progress(
    items: Iterable[Any], description: str, total: int, unit: str = "lists"
) -> Iterable[Any]:
    """Show the progress of long work: a bar on a terminal, or a line now and then in a log."""
    if sys.stderr.isatty():
        return progress(items, description, total, unit)
    return _logged_progress(items, unit, total)


def _logged_progress(items: Iterable[Any], unit: str, total: int) -> Iterator[Any]:
    """Yield the items, and now and then log how many are done and how long the rest will take.

    Lists come in bursts, so a line is written after one, when the next item is slow to come. The
    pace counts from the end of the first burst, which waited for models and data to load.
    """
    last = before = time.monotonic()
    first_time, first_done = 0.0, 0
    for done, item in enumerate(items):
        now = time.monotonic()
        is_pause = done and now - before >= _SECONDS_OF_A_PAUSE
        if is_pause and not first_done:
            first_time, first_done, last = before, done, now
        elif is_pause and now - last >= _SECONDS_BETWEEN_LINES:
            pace = (before - first_time) / (done - first_done)
            left, last = describe_time(pace * (total - done)), now
            logger.info(f"  {done:,} of {total:,} {unit}, {left} to go")
        before = now
        yield item
