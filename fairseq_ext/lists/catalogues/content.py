"""A catalogue's text, which is written back with edits and is otherwise the same bytes."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.lines import excerpt

MAX_BYTES = 50_000_000
# XML can hold none of these, and gettext only some.
UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BYTE_ORDERS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def read_bytes(path: StrPath) -> bytes:
    try:
        with (gzip.open if str(path).lower().endswith(".gz") else open)(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("the gzip data is cut off or damaged", "Compress it again") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "Check the path") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"this is larger than the limit of {MAX_BYTES:,} bytes", "Split it")
    return data


@dataclass
class Content:
    """A catalogue's decoded text, still with its byte-order mark and its own line ends."""

    text: str
    encoding: str

    @classmethod
    def of(cls, data: bytes, declaration: re.Pattern[bytes]) -> "Content":
        """Decode a file in its declared encoding, whose name the pattern's group finds."""
        declared = declaration.search(data)
        encoding = _BYTE_ORDERS.get(data[:2], declared[1].decode() if declared else "utf-8")
        try:
            return cls(data.decode(encoding), encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            remedy = "Save the file in the encoding that it declares, or declare the one it has"
            raise InputError(f"this is not valid {encoding} text", remedy, line=line) from None
        except (LookupError, UnicodeError):
            line = data.count(b"\n", 0, declared.end() if declared else 0) + 1
            cause = f"the encoding {excerpt(encoding)} is unknown"
            raise InputError(cause, "Declare the file's own, such as UTF-8", line=line) from None

    @cached_property
    def line_end(self) -> str:
        first = re.search(r"\r\n?|\n", self.text)
        return first[0] if first else "\n"

    def edited(self, edits: Iterable[Edit], errors: str) -> bytes:
        """Return the file's bytes after edits that do not overlap.

        `errors` says how to encode the characters that the encoding lacks.
        """
        pieces, done = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self.text[done:start], re.sub(r"\r\n?|\n", self.line_end, text)]
            done = end
        return "".join([*pieces, self.text[done:]]).encode(self.encoding, errors)
