"""Files that hold translations between their own markup, and must not be read line by line."""

import re
from collections.abc import Sequence
from itertools import islice

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.lines import MAX_LINE_CHARACTERS, read_lines

HEAD_LINES = 200
_EXTRACT = "Extract its texts, one on each line or as JSON lines"
_CATALOGUE = (
    "With a name that ends in {}, it can be `fit`'s DATA, `translate --source`, `rerank --systems` "
    "or --memory. Here, give its texts one on each line or as JSON lines"
)
_XML_START = (
    r"\A\s*(?><\?xml[^>]*>\s*|<!--.*?-->\s*"
    r"|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>\s*){0,20}"
)
_WMT_XML = re.compile(rf"{_XML_START}<dataset\b", re.DOTALL)
_SIGNS = {
    "gettext (PO)": (r'(?m)^msgid ".*\n(?:["#m].*\n){0,100}?msgstr', _CATALOGUE.format(".po")),
    "XLIFF": (rf"(?s){_XML_START}<(?:\w+:)?xliff\b", _CATALOGUE.format(".xliff")),
    "TMX": (rf"(?s){_XML_START}<tmx\b", "Give it to `fit` as DATA, or after --memory"),
    "TBX": (
        rf"(?s){_XML_START}<(?:martif|tbx)\b",
        "Give it after --glossary, with a name that ends in .tbx",
    ),
    "WebVTT subtitle": (r"\AWEBVTT\b", _EXTRACT),
    "SRT subtitle": (r"(?m)^\d+ *\n\d+:\d\d:\d\d[,.]\d+ *--> *\d", _EXTRACT),
    "WMT XML": (rf"(?s){_WMT_XML.pattern}", "Give it after --systems, --source or --reference"),
    "WMT SGML": (rf"(?si){_XML_START}<(?:srcset|refset|tstset|mteval)\b", _EXTRACT),
    "XML": (r"\A\s*(?:<\?xml |<resources\b)", _EXTRACT),
}


def is_wmt_xml(head: Sequence[str]) -> bool:
    return bool(_WMT_XML.match(_start(head)))


def check_is_text(head: Sequence[str], name: str) -> None:
    """Refuse a file whose first lines, `head`, show a format with markup such as PO or XML."""
    if kind := _kind(head):
        cause = f"this file is in the {kind} format, whose markup would be taken for text"
        raise InputError(cause, _SIGNS[kind][1], path=name)


def format_of(path: StrPath) -> str | None:
    """Return the name of a file's format, or None if it is plain text."""
    return _kind(list(islice(read_lines(path, limit=MAX_LINE_CHARACTERS), HEAD_LINES)))


def _kind(head: Sequence[str]) -> str | None:
    start = _start(head)
    return next((kind for kind, (sign, _) in _SIGNS.items() if re.search(sign, start)), None)


def _start(head: Sequence[str]) -> str:
    return "\n".join(line[:10_000] for line in head[:HEAD_LINES])[:100_000]
