"""Undoing subword splits and Moses escapes."""

import re

_ESCAPES = {
    "&amp;": "&",
    "&#124;": "|",
    "&lt;": "<",
    "&gt;": ">",
    "&apos;": "'",
    "&quot;": '"',
    "&#91;": "[",
    "&#93;": "]",
}
_ESCAPE = re.compile("|".join(_ESCAPES))
_WORD_START_MARKS = {"sentencepiece": "▁", "wordpiece": "_", "letter": "|", "_EOW": "_EOW"}
_CONTINUATION_MARKS = {"subword_nmt": "@@ ", "@@": "@@ "}


def unescape_moses(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text)


def join_subwords(text: str, scheme: str) -> str:
    """`scheme` is a value of fairseq's `--remove-bpe`: a name, or the continuation mark itself."""
    if scheme == "none":
        return text
    if mark := _WORD_START_MARKS.get(scheme):
        return text.replace(" ", "").replace(mark, " ").strip()
    return f"{text} ".replace(_CONTINUATION_MARKS.get(scheme, scheme), "").rstrip()


def subword_scheme(text: str) -> str | None:
    """The scheme whose marks are in the text."""
    if "▁" in text:
        return "sentencepiece"
    return "subword_nmt" if "@@ " in text else None
