"""Lines of text, however the file was saved. Every input file is read through here."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import webencodings

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import MINUS_INFINITY

# A JSON line holds a whole list, so the limit leaves room for thousands of long hypotheses.
MAX_LINE_CHARACTERS = 20_000_000
MAX_SENTENCE_CHARACTERS = 100_000
MAX_BLANK_RUN = 1_000_000  # In characters, line ends included.
MAX_JSON_DEPTH = 200  # This is where pydantic's parser stops.
LARGEST_NUMBER = 1e300
_CHUNK_BYTES = 1 << 18
Item = TypeVar("Item")
_BOM = "\ufeff"
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def display_name(path: StrPath) -> str:
    return "stdin" if path == "-" else str(path)


def excerpt(text: str, limit: int = 60) -> str:
    """Input, quoted and shortened for an error message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def in_chunks(
    items: Iterable[Item], size: Callable[[Item], int], limit: int
) -> Iterator[list[Item]]:
    """A stream of lines or lists, cut wherever the sizes since the last cut reach the limit."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if total >= limit:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def parse_number(text: str, what: str = "score", *, is_cost: bool = False) -> float:
    """Parse a score or a feature's value. A cost is negated, so that higher is better."""
    try:
        number = float(text)
    except ValueError:
        raise InputError(
            f"expected a number as the {what}, found {excerpt(text.strip())}", "Fix the line"
        ) from None
    number = -number if is_cost else number
    if number < -LARGEST_NUMBER:
        return MINUS_INFINITY
    if not number <= LARGEST_NUMBER:
        raise InputError(
            f"the {what} is {text.strip():.40}, which cannot be ranked",
            "Remove the hypothesis or give it a finite number",
        )
    return number


def parse_json(text: str) -> Any:
    """Parse JSON, and refuse it if it is nested too deeply or a number is too long.

    Bad syntax raises `json.JSONDecodeError`, which callers explain.
    """
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _is_too_deep(text):
        cause = f"this JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels"
        raise InputError(cause, "Check that this is the right file")
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:  # Python reads no whole number of more than 4,300 digits.
        raise InputError("a number has too many digits", "Fix the line") from None


def _is_too_deep(text: str) -> bool:
    from pydantic_core import from_json

    try:
        from_json(re.sub(r"\\u[dD]", r"\\u0", text))  # Half a surrogate pair would stop it early.
    except ValueError as error:
        return "recursion limit" in str(error)
    return False


def read_lines(
    path: StrPath, *, limit: int = MAX_SENTENCE_CHARACTERS, checks: bool = True
) -> Iterator[str]:
    """Yield the lines of a file (`-` is stdin), plain or gzipped, in UTF-8 or UTF-16 with a BOM.

    Only `\\n` and `\\r\\n` end a line; `str.splitlines` would also split inside sentences.
    Without `checks`, a line that is no text is handed on, and the caller must `check_line` each.
    """
    name = display_name(path)
    count, blank_run, rest = 0, 0, ""
    try:
        for chunk in _decoded_chunks(path, "strict" if checks else "surrogateescape"):
            *lines, rest = (rest + chunk).split("\n")
            for line in lines:
                count += 1
                if checks and (len(line) > limit or "\0" in line):
                    raise _unreadable(line, limit, name, count)
                # `cat` leaves the BOMs of the files that it joins at the starts of lines.
                line = line.removesuffix("\r").removeprefix(_BOM)
                blank_run = blank_run + len(line) + 1 if not line or line.isspace() else 0
                if blank_run > MAX_BLANK_RUN:
                    cause = f"a run of blank lines passes the limit of {MAX_BLANK_RUN:,} characters"
                    raise InputError(cause, "Remove them", path=name, line=count)
                yield line
            if checks and (len(rest) > limit or "\0" in rest):
                raise _unreadable(rest, limit, name, count + 1)
            rest = rest[: limit + 3]  # Still too long without a BOM and a \r.
    except UnicodeDecodeError as error:
        readable = error.object[: error.start].decode(error.encoding, "replace")
        raise _undecodable(error.encoding, name, count + readable.count("\n") + 1) from None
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


def check_line(line: str, limit: int, name: str, number: int) -> None:
    """Refuse a line that `read_lines` would, had it been asked to check."""
    if len(line) > limit or "\0" in line:
        raise _unreadable(line, limit, name, number)
    if _ESCAPED_BYTE.search(line):
        raise _undecodable("utf-8", name, number)


def _undecodable(encoding: str, name: str, number: int) -> InputError:
    remedy = "Save the file as UTF-8 (with iconv, say), and check that it is not cut off"
    return InputError(f"this is not valid {encoding.upper()} text", remedy, path=name, line=number)


def _unreadable(line: str, limit: int, name: str, number: int) -> InputError:
    if "\0" in line:
        cause = "found a NUL character, so this is binary data or UTF-16 without a BOM"
        return InputError(cause, "Give UTF-8 text, plain or gzipped", path=name, line=number)
    return too_long(limit, name, number)


def too_long(limit: int, name: str, number: int) -> InputError:
    cause = f"the line is longer than the limit of {limit:,} characters"
    return InputError(cause, "Check that lines end in \\n or \\r\\n", path=name, line=number)


def _decoded_chunks(path: StrPath, errors: str) -> Iterator[str]:
    decoder = webencodings.IncrementalDecoder("utf-8", errors)  # It heeds a BOM.
    with ExitStack() as stack:
        source = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        raw: Any = getattr(source, "raw", source)
        file = buffered = io.BufferedReader(raw)
        stack.callback(buffered.detach)  # Otherwise it would close stdin.
        if buffered.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(buffered))  # type: ignore[arg-type]
        while data := file.read1(_CHUNK_BYTES):  # It does not wait for a pipe to fill.
            yield decoder.decode(data)
    yield decoder.decode(b"", final=True)
