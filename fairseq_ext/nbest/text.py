"""Lines of text, however the file was saved. Every input file is read through here."""

import codecs
import gzip
import io
import math
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath

# A JSON line holds a whole list, so the limit leaves room for thousands of long hypotheses.
MAX_LINE_CHARACTERS = 20_000_000
MAX_SENTENCE_CHARACTERS = 100_000
_CHUNK_BYTES = 1 << 18
_BOM = "\ufeff"


def display_name(path: StrPath) -> str:
    return "stdin" if path == "-" else str(path)


def excerpt(text: str, limit: int = 60) -> str:
    """Input, quoted and shortened for an error message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def parse_number(text: str, what: str = "score") -> float:
    try:
        number = float(text)
    except ValueError:
        raise InputError(
            f"expected a number as the {what}, found {excerpt(text.strip())}", "Fix the line"
        ) from None
    if not math.isfinite(number):
        raise InputError(
            f"the {what} is {text.strip()}, which cannot be ranked",
            "Remove the hypothesis or give it a finite number",
        )
    return number


def read_lines(path: StrPath, *, limit: int = MAX_SENTENCE_CHARACTERS) -> Iterator[str]:
    """The lines of a file (`-` is stdin), plain or gzipped, in UTF-8 or in UTF-16 with a BOM.

    Only `\\n` and `\\r\\n` end a line; `str.splitlines` would also split inside sentences.
    """
    name = display_name(path)
    count, rest = 0, ""
    try:
        for chunk in _decoded_chunks(path):
            *lines, rest = (rest + chunk).split("\n")
            for line in lines:
                count += 1
                if len(line) > limit or "\0" in line:
                    raise _unreadable(line, limit, name, count)
                # `cat` leaves the BOMs of the files that it joins at the starts of lines.
                yield line.removesuffix("\r").removeprefix(_BOM)
            if len(rest) > limit or "\0" in rest:
                raise _unreadable(rest, limit, name, count + 1)
    except UnicodeDecodeError as error:
        readable = error.object[: error.start].decode(error.encoding, "replace")
        raise InputError(
            f"this is not valid {error.encoding.upper()} text",
            "Save the file as UTF-8 (with iconv, say), and check that it is not cut off",
            path=name,
            line=count + readable.count("\n") + 1,
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            "the gzip data is cut off or damaged", "Copy or compress the file again", path=name
        ) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "Check the path", path=name) from None
    if not count and rest.endswith("\r") and rest.count("\r") > 1:
        raise InputError("its lines end in \\r alone", "Convert it with tr '\\r' '\\n'", path=name)
    if rest := rest.removeprefix(_BOM):
        yield rest.removesuffix("\r")


def _unreadable(line: str, limit: int, name: str, number: int) -> InputError:
    if "\0" in line:
        cause = "found a NUL character, so this is binary data or UTF-16 without a BOM"
        return InputError(cause, "Give UTF-8 text, plain or gzipped", path=name, line=number)
    cause = f"the line is longer than the limit of {limit:,} characters"
    return InputError(cause, "Check that lines end in \\n or \\r\\n", path=name, line=number)


def _decoded_chunks(path: StrPath) -> Iterator[str]:
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        data = file.read(_CHUNK_BYTES)
        if data.startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(_Rewound(data, file)))
            data = file.read(_CHUNK_BYTES)
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8")()
        while data:
            yield decoder.decode(data)
            data = file.read(_CHUNK_BYTES)
        yield decoder.decode(b"", final=True)


class _Rewound(io.BufferedIOBase):
    """A stream with the bytes already taken from it put back, since a pipe cannot seek."""

    def __init__(self, taken: bytes, rest: IO[bytes]) -> None:
        self._taken, self._rest = io.BytesIO(taken), rest

    def read(self, size: int | None = -1) -> bytes:
        data = self._taken.read(size)
        return data + self._rest.read(-1 if size is None or size < 0 else size - len(data))
