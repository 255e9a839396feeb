"""A source or a target as plain text with short tags, and a translation of it as XML again.

`<ph id="1" ctype="x-name">{name}</ph>` is shown as `<ph id="1"/>`. A translation gets the
source's very elements back, so no model can damage their attributes or their code.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from fairseq_ext.lists.catalogues.xliff.tree import Element

_PAIRS = ("g", "pc", "mrk")  # Their content is translated.
_STANDING = ("x", "bx", "ex", "ph", "bpt", "ept", "it", "sc", "ec", "sm", "em", "cp")
_SHORT_TAG = re.compile(rf'(</?(?:{"|".join(_PAIRS + _STANDING)})(?: id="[\w.-]{{1,60}}")?/?>)')
_IDS = ("id", "startRef", "hex")


class _Piece(NamedTuple):
    """Text, or a tag with its XML. An opening tag also has the XML that closes it."""

    shown: str
    xml: str = ""
    closing_xml: str = ""


@dataclass(frozen=True)
class InlineText:
    pieces: tuple[_Piece, ...]

    @classmethod
    def of(cls, element: Element | None, document: str) -> "InlineText":
        return cls(tuple(_pieces(element, document)) if element else ())

    @property
    def shown(self) -> str:
        return "".join(piece.shown for piece in self.pieces)

    @property
    def is_blank(self) -> bool:
        """Whether the text holds only space, and pairs of tags with nothing else in them."""
        return not any(
            piece.shown.endswith("/>") if piece.xml else piece.shown.strip()
            for piece in self.pieces
        )

    def as_xml(self, translation: str) -> str | None:
        """Return a translation as XML, or None unless it has the source's tags and they nest."""
        parts = _SHORT_TAG.split(translation)
        if Counter(parts[1::2]) != Counter(_SHORT_TAG.findall(self.shown)):
            return None
        unused: defaultdict[str, deque[_Piece]] = defaultdict(deque)
        for piece in self.pieces:
            if piece.xml:
                unused[piece.shown].append(piece)
        written: list[str] = []
        opened: list[_Piece] = []
        for part in parts:
            if not unused[part]:
                written.append(escaped(part))
            elif (piece := unused[part].popleft()).shown.startswith("</"):
                if not opened or _name(opened[-1]) != _name(piece):
                    return None
                written.append(opened.pop().closing_xml)
            else:
                written.append(piece.xml)
                opened += [piece] if piece.closing_xml else []
        return None if opened else "".join(written)


def escaped(text: str) -> str:
    return escape(text, quote=False).replace("\r", "&#13;")


def _name(tag: _Piece) -> str:
    return tag.shown.strip("</>").partition(" ")[0]


def _pieces(parent: Element, document: str) -> Iterator[_Piece]:
    for each in parent.content:
        if isinstance(each, str):
            yield _Piece(each)
            continue
        name = each.name if each.name in _PAIRS + _STANDING else "x"
        is_segment = each.get("mtype") == "seg"
        label = each.get("mid") if is_segment else next(filter(None, map(each.get, _IDS)), "")
        is_protected = each.get("translate") == "no" or each.get("mtype") == "protected"
        if name in _PAIRS and each.content and not is_protected:
            closing = document[each.content_end : each.end]
            yield _Piece(f"<{name}{_id(label)}>", each.tag, closing)
            yield from _pieces(each, document)
            yield _Piece(f"</{name}>", closing)
        elif not is_segment:  # An empty segment is only a place for a translation.
            yield _Piece(f"<{name}{_id(label or each.text)}/>", document[each.start : each.end])


def _id(label: str) -> str:
    word = re.sub(r"[^\w.-]+", "_", label.strip())[:60]
    return f' id="{word}"' if word else ""
