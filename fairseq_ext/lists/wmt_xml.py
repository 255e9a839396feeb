"""The XML of WMT's test sets: documents with a source, references and systems' output."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from xml.parsers import expat

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import MAX_JSON_DEPTH

_AUTHORS = {"src": "lang", "ref": "translator", "hyp": "system"}


@dataclass
class Segment:
    """A segment of a WMT test set, with all of its texts.

    `texts` is by element, which is src, ref or hyp, and by its language or author.
    """

    document: str
    domain: str | None
    texts: dict[tuple[str, str], str] = field(default_factory=dict)


def read_segments(lines: Iterable[str], name: str) -> dict[str, Segment]:
    """Read the segments of WMT's XML by their ids, in the file's order.

    No entity is expanded but XML's own five.
    """
    segments: dict[str, Segment] = {}
    inside: list[tuple[str, dict[str, str]]] = []
    pieces: list[str] = []
    parser = expat.ParserCreate()

    def refuse(cause: str, remedy: str) -> None:
        raise InputError(cause, remedy, path=name, line=parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        inside.append((tag, attributes))
        if len(inside) > MAX_JSON_DEPTH:
            refuse(f"this is nested deeper than the limit of {MAX_JSON_DEPTH} levels", "Check it")
        if tag == "seg":
            pieces.clear()

    def end(tag: str) -> None:
        own, around = inside.pop()[1], dict(inside)
        part = next((part for part in _AUTHORS if part in around), None)
        if tag != "seg" or part is None or "supplemental" in around:
            return
        document = around.get("doc", {})
        collection = around.get("collection", {}).get("id")
        key = ":".join(filter(None, [collection, document.get("id"), own.get("id")]))
        segment = segments.setdefault(key, Segment(document.get("id", ""), document.get("domain")))
        author = (part, around[part].get(_AUTHORS[part], ""))
        if author in segment.texts:
            refuse(f"the segment {key} is here twice", "Give each document and segment its own id")
        segment.texts[author] = "".join(pieces).strip()

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = pieces.append
    parser.EntityDeclHandler = lambda *_: refuse("this declares an entity", "Remove the DOCTYPE")
    parser.SkippedEntityHandler = lambda entity, _: refuse(f"&{entity}; is unknown", "Spell it out")
    try:
        for line in lines:
            parser.Parse(f"{line}\n", False)
        parser.Parse("", True)
    except expat.ExpatError as error:
        cause = f"this is not valid XML ({expat.ErrorString(error.code)})"
        raise InputError(cause, "Check that it is whole", path=name, line=error.lineno) from None
    return segments
