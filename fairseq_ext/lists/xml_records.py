"""The records of an XML file of any size, one at a time and each with its line."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import MAX_JSON_DEPTH

MAX_RECORD_BYTES = 20_000_000
_CHUNK_BYTES = 1 << 20
Record = tuple[int, Element]


def read_records(path: Path, names: Collection[str]) -> Iterator[Record]:
    """Yield the root without its content, and then each element that has one of these names.

    Elements lose their prefixes. No entity is expanded but XML's own five, and no DTD is read.
    """
    reader = _Reader(names)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while data := file.read(_CHUNK_BYTES):
                yield from reader.feed(data)
        yield from reader.feed(b"")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        remedy = "Copy or compress the file again"
        raise InputError("the gzip data is cut off or damaged", remedy) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "Check the path") from None


def language_attribute(element: Element) -> str:
    """Return an element's `xml:lang`, or else its `lang`, as TMX 1.1 calls it."""
    return (element.get("xml:lang") or element.get("lang") or "").strip()


class _Reader:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._done: list[Record] = []
        self._builder: TreeBuilder | None = None
        self._depth = self._record_depth = self._line = self._bytes = self._last_byte = 0
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._refuse_declaration
        parser.SkippedEntityHandler = self._refuse_entity

    def feed(self, data: bytes) -> list[Record]:
        """Return the records that these bytes complete. No bytes mean the end."""
        try:
            self._parser.Parse(data, not data)
        except expat.ExpatError as error:
            cause = f"this is not valid XML ({expat.ErrorString(error.code)})"
            remedy = "Mend it, and check that the file is whole and in the encoding that it names"
            raise InputError(cause, remedy, line=error.lineno) from None
        except InputError:
            raise
        except (LookupError, ValueError) as error:
            cause = f"its encoding cannot be read ({error!s:.80})"
            raise InputError(cause, "Export it as UTF-8", line=1) from None
        self._bytes += len(data)
        if self._bytes - self._last_byte > MAX_RECORD_BYTES:
            cause = f"an entry is larger than the limit of {MAX_RECORD_BYTES:,} bytes"
            raise self._error(cause, "Split the entry, or remove it")
        done, self._done = self._done, []
        return done

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._depth += 1
        if self._depth > MAX_JSON_DEPTH:
            cause = f"this is nested deeper than the limit of {MAX_JSON_DEPTH} levels"
            raise self._error(cause, "Check that this is the right file")
        if self._builder is None:
            self._line = self._parser.CurrentLineNumber
            self._last_byte = self._parser.CurrentByteIndex
            if self._depth == 1:
                self._done.append((self._line, Element(tag, attributes)))
            if self._depth == 1 or tag not in self._names:
                return
            self._builder, self._record_depth = TreeBuilder(), self._depth
            self._parser.CharacterDataHandler = self._builder.data
        self._builder.start(tag, attributes)

    def _end(self, tag: str) -> None:
        if self._builder is not None:
            element = self._builder.end(tag)
            if self._depth == self._record_depth:
                self._done.append((self._line, element))
                self._builder = self._parser.CharacterDataHandler = None
        self._depth -= 1

    def _refuse_declaration(self, *_: object) -> None:
        raise self._error("this declares an entity", "Spell it out, and remove the DOCTYPE")

    def _refuse_entity(self, name: str, _: bool) -> None:
        raise self._error(f"the entity &{name:.40}; is unknown", "Spell it out")

    def _error(self, cause: str, remedy: str) -> InputError:
        return InputError(cause, remedy, line=self._parser.CurrentLineNumber)
