"""Undoing what a decoder's preprocessing did to the text: subwords and escapes."""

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
_JOINER = "￭"
_AROUND_JOINERS = re.compile(f" ?{_JOINER} ?")
_AFTER_A_PIECE = re.compile(r"[^\s@]@@(?: |$)")  # A diff's `@@` stands alone.
_BYTES = re.compile("<0x[0-9A-F]{2}>(?: ?<0x[0-9A-F]{2}>)*")


def unescape_moses(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text)


def join_subwords(texts: list[str], scheme: str) -> list[str]:
    """Join the subwords of each text into words.

    `scheme` is a value of fairseq's `--remove-bpe`, or `opennmt`, or the mark itself.
    """
    if scheme == "none":
        return texts
    if scheme.strip() in ("opennmt", _JOINER):
        return [_AROUND_JOINERS.sub("", text) for text in texts]
    if mark := _WORD_START_MARKS.get(scheme):
        # Joining the pieces of text that is already whole would only remove its spaces.
        if scheme != "sentencepiece" or any(mark in text for text in texts):
            texts = [text.replace(" ", "").replace(mark, " ").strip() for text in texts]
        return [_BYTES.sub(_spell, text) for text in texts]
    mark = _CONTINUATION_MARKS.get(scheme, scheme)
    return [f"{text} ".replace(mark, "").rstrip() for text in texts]


def join_plain_marks(text: str) -> str:
    """Join a text's subwords, if it has marks that can only be a subword model's."""
    if "@@" in text and _has_bpe_marks(text):
        return join_subwords([text], "subword_nmt")[0]
    if text.lstrip().startswith("▁") and any(map(str.isalnum, text)):
        return join_subwords([text], "sentencepiece")[0]
    return join_subwords([text], "opennmt")[0] if _JOINER in text else text


def _has_bpe_marks(text: str) -> bool:
    """Whether a text has BPE's `@@` marks, and no placeholder such as `@@name@@`."""
    return bool(_AFTER_A_PIECE.search(text)) and not re.search(r"@@\w", text)


def _spell(run: re.Match[str]) -> str:
    """Decode a run of `<0xNN>` pieces, the UTF-8 bytes of characters that SentencePiece lacks."""
    return bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace")


def subword_scheme(text: str) -> str | None:
    """Return the name of the subword scheme whose marks are in the text, or None."""
    if ("▁" in text and re.search(r"(?:^|\s)▁\w", text)) or "<0x" in text and _BYTES.search(text):
        return "sentencepiece"
    if _JOINER in text:
        return "opennmt"
    return "subword_nmt" if "@@ " in text and _has_bpe_marks(text) else None
