"""XML as a tree whose elements know their places in its text. No entity is expanded."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from xml.parsers import expat

from fairseq_ext.errors import InputError
from fairseq_ext.lists.catalogues.content import Edit
from fairseq_ext.lists.lines import MAX_JSON_DEPTH

ENCODING = re.compile(rb"""\A<\?xml[^>]{0,80}?encoding\s*=\s*["']([\w.:-]{1,40})""")
_START_TAG = re.compile(r"""<([^\s/>]++)(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""(?<=\s)([^\s=]++)\s*+=\s*+(?:"[^"]*+"|'[^']*+')""")
_LONGEST_INDENT = 200


@dataclass(eq=False, slots=True)
class Element:
    """An XML element with its place in the document's text.

    `name` is bare in the root's namespace, and otherwise follows its namespace and a space. `tag`
    is the start tag as it is written. The content and the end tag follow it up to `end`.
    """

    name: str
    attributes: dict[str, str]
    line: int
    start: int
    tag: str
    content_end: int = 0
    end: int = 0
    content: list["Element | str"] = field(default_factory=list)

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def children(self, *names: str) -> Iterator["Element"]:
        return (each for each in self.content if isinstance(each, Element) and each.name in names)

    def child(self, *names: str) -> "Element | None":
        return next(self.children(*names), None)

    @property
    def text(self) -> str:
        return "".join(each if isinstance(each, str) else each.text for each in self.content)

    @property
    def prefix(self) -> str:
        """The element's namespace prefix, such as `xlf:`. New elements take their parent's."""
        found = re.match(r"<([^\s/>:]+:)", self.tag)
        return found[1] if found else ""

    def with_attributes(self, values: Mapping[str, str]) -> Edit:
        return Edit(self.start, self.start + len(self.tag), tag_with(self.tag, values))


def tag_with(tag: str, values: Mapping[str, str]) -> str:
    """Return a start tag with these attributes set, and with the others as they are written."""
    new = {name: f'{name}="{escape(value)}"' for name, value in values.items()}
    tag = _ATTRIBUTE.sub(lambda old: new.pop(old[1], old[0]), tag)
    end = len(tag) - (2 if tag.endswith("/>") else 1)
    return " ".join([tag[:end].rstrip(), *new.values()]) + tag[end:] if new else tag


def indent_of(element: Element, text: str) -> str:
    """Return the line break and the spaces before an element, if it starts its line."""
    before = text[max(0, element.start - _LONGEST_INDENT) : element.start]
    found = re.search(r"(?:\r\n?|\n)[ \t]*+\Z", before)
    return found[0] if found else ""


def parse(text: str) -> Element:
    """Parse an XML document, and return its root element."""
    return _Reader(text).read()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._data = text, text.encode(errors="replace")
        self._parser = expat.ParserCreate("utf-8", namespace_separator=" ")
        self._open = [Element("", {}, 0, 0, "")]
        self._namespace = ""
        self._bytes_read = self._characters_read = 0

    def read(self) -> Element:
        parser = self._parser
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = lambda text: self._open[-1].content.append(text)
        parser.EntityDeclHandler = lambda *_: self._refuse(
            "this declares an entity", "Spell it out, and remove the DOCTYPE"
        )
        parser.SkippedEntityHandler = lambda name, _: self._refuse(
            f"&{name:.40}; is unknown", "Spell it out"
        )
        try:
            parser.Parse(self._data, True)
        except expat.ExpatError as error:
            cause = f"this is not valid XML ({expat.ErrorString(error.code)})"
            remedy = "Check that it is whole, and that & and < in a text are &amp; and &lt;"
            raise InputError(cause, remedy, line=error.lineno) from None
        return next(each for each in self._open[0].content if isinstance(each, Element))

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_JSON_DEPTH:
            cause = f"this is nested deeper than the limit of {MAX_JSON_DEPTH} levels"
            self._refuse(cause, "Check that this is the right file")
        namespace, _, bare = name.rpartition(" ")
        if len(self._open) == 1:
            self._namespace = namespace
        name = bare if namespace == self._namespace else f"{namespace} {bare}"
        start = self._position()
        tag = next(_START_TAG.finditer(self._text, start))[0]
        element = Element(name, attributes, self._parser.CurrentLineNumber, start, tag)
        self._open[-1].content.append(element)
        self._open.append(element)

    def _end(self, _: str) -> None:
        element = self._open.pop()
        if element.tag.endswith("/>"):
            element.content_end = element.end = element.start + len(element.tag)
        else:
            element.content_end = self._position()
            element.end = self._text.index(">", element.content_end) + 1

    def _position(self) -> int:
        """Return expat's place, which it counts in bytes, in characters."""
        index = self._parser.CurrentByteIndex
        self._characters_read += len(self._data[self._bytes_read : index].decode())
        self._bytes_read = index
        return self._characters_read

    def _refuse(self, cause: str, remedy: str) -> None:
        raise InputError(cause, remedy, line=self._parser.CurrentLineNumber)
