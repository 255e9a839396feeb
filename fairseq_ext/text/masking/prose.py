"""The markup that a model's input treats differently than the guards do.

The guards must bear with every good translator. Our own search can be stricter about code, and
needs no mark for an entity that is only a letter.
"""

import html
import re

from fairseq_ext.text.markup import Mark, Role, find_marks
from fairseq_ext.text.masking.cutting import Cutter

_LETTER_ENTITY = re.compile(
    r"(?<=\w)&(?:apos|rsquo|#0?39|#8217);(?=\w)"
    r"|&(?:[A-Za-z](?:uml|acute|grave|circ|tilde|cedil)|szlig);"
)
# A command's option, a call, or a name with underscores. Nothing marks them, yet they are code.
_NAME = re.compile(
    r"""(?<![^\s(\["'])--[a-z][\w-]{0,60}\w"""
    r"|(?<![\w.])[\w.]{1,60}\w\(\)"
    r"|(?<![\w.])_?[a-zA-Z\d]{1,40}+(?:_[a-zA-Z\d]{1,40}+){1,9}(?!\w)"
)


def with_letters_for_entities(text: str) -> str:
    if "&" not in text:
        return text
    starts = {mark.start for mark in find_marks(text)}  # One inside a tag or a link stays.
    return _LETTER_ENTITY.sub(lambda e: html.unescape(e[0]) if e.start() in starts else e[0], text)


def marks_to_copy(text: str) -> list[Mark]:
    marks = list(find_marks(text))
    if "_" in text or "--" in text or "()" in text:
        names = _NAME.finditer(Cutter(text, marks).prose)
        marks += [Mark(name.start(), name.end(), name[0], Role.STANDS) for name in names]
    return sorted(marks, key=lambda mark: mark.start)
