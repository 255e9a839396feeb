"""Output that appears whole or not at all, progress bars, and tables."""

import gzip
import io
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import IO, Any

from fairseq_ext.files import atomic_output


@contextmanager
def output(path: str | None) -> Iterator[IO[str]]:
    """A text file for `--output`: stdout for None or `-`, and gzipped if the name ends in .gz."""
    with ExitStack() as stack:
        if path is None or path == "-":
            file = stack.enter_context(_held_back(sys.stdout.buffer))
            stack.enter_context(redirect_stdout(sys.stderr))  # A library's chatter is no output.
        elif is_stream(path):
            file = stack.enter_context(_held_back(stack.enter_context(Path(path).open("ab"))))
        else:
            file = stack.enter_context(atomic_output(path, binary=True))
            if path.endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))  # type: ignore[arg-type]
        text = io.TextIOWrapper(file, encoding="utf-8", newline="\n")
        try:
            yield text
        finally:
            text.detach()


def is_stream(path: str) -> bool:
    """A pipe or a device is written to; only a regular file can be replaced."""
    file = Path(path)
    is_special = file.exists() and not file.is_file() and not file.is_dir()
    return is_special or path == "-" or path.startswith(("/dev/std", "/dev/fd/"))


@contextmanager
def _held_back(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
        stream.flush()


def progress(items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    # Lists come in bursts, so only the overall rate gives a steady estimate.
    return tqdm(items, description, total, leave=False, unit=" lists", smoothing=0, miniters=1)


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    )


def printable(text: str) -> str:
    """A user's text for the terminal, where control characters would be commands."""
    return "".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)
