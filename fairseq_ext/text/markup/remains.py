"""Finds what is left of a source's marks in a translation that has broken some of them."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache

from fairseq_ext.text.markup.guard import NEVER_ADDED
from fairseq_ext.text.markup.marks import Kind, Token, blanked
from fairseq_ext.text.markup.scanner import scan, with_blank_marks

_PIECE = re.compile(r"[^\W_]+|\S")
_LONGEST_MANGLED, _MOST_MANGLED = 60, 100  # In pieces of one mark, and in different marks.


@dataclass(frozen=True)
class Remains:
    """A span of the translation, the index of the source's token that it was, and its right text.

    An invented mark has no index.
    """

    start: int
    end: int
    index: int | None = None
    text: str = ""


def find_remains(text: str, source: str) -> list[Remains]:
    """Return the marks that are right, mangled, translated or invented, in their order."""
    search = _Search(text, source)
    search.match(lambda token, whole: whole[token.start : token.end])
    search.match(lambda token, _: token.key and (token.key, token.role), keeps_own_text=True)
    search.match(_argument, keeps_own_text=True)
    search.match(_family)
    search.find_mangled()
    invented = [Remains(t.start, t.end) for t in search.spare if t.kind in NEVER_ADDED]
    return sorted(search.found + invented, key=lambda remains: remains.start)


def _argument(token: Token, whole: str) -> Hashable:
    """The argument that a printf placeholder takes, so that `%2$d` is found for `%s %d`."""
    return _arguments(whole).get(token.start)


@lru_cache(maxsize=2)
def _arguments(text: str) -> dict[int, tuple[int, str]]:
    found = [(t.start, t.key) for t in scan(text) if t.kind is Kind.PRINTF]
    return {
        start: (int(key[0] or position), key[1])
        for position, (start, key) in enumerate(found, 1)
        if isinstance(key, tuple)
    }


def _family(token: Token, whole: str) -> Hashable:
    """Return the traits of a mark that survive when a model translates the text inside it."""
    written = whole[token.start : token.end]
    return token.kind, written[0].isalnum() or written[0], written[1:2] == "/", token.role


class _Search:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.found: list[Remains] = []
        self.spare = list(scan(text))
        self.missing = dict(enumerate(scan(source)))

    def match(self, key: Callable[[Token, str], Hashable], keeps_own_text: bool = False) -> None:
        """Pair the translation's spare tokens with the missing ones of the same key, in order."""
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for index, token in self.missing.items():
            waiting[key(token, self.source)].append(index)
        spare, self.spare = self.spare, []
        for token in spare:
            if (own := key(token, self.text)) and waiting[own]:
                own_text = self.text[token.start : token.end] if keeps_own_text else None
                self._take(token.start, token.end, waiting[own].popleft(), own_text)
            else:
                self.spare.append(token)

    def find_mangled(self) -> None:
        waiting: defaultdict[str, deque[int]] = defaultdict(deque)
        for index, token in self.missing.items():
            waiting[self.source[token.start : token.end]].append(index)
        taken = [(each.start, each.end) for each in self.found]
        free = blanked(
            self.text,
            taken + [(token.start, token.end) for token in self.spare if token.kind is Kind.TAG],
        )
        words = with_blank_marks(self.source)
        # `</b>` goes before `<b>`, which would take its `b>`.
        for mark in sorted(waiting, key=len, reverse=True)[:_MOST_MANGLED]:
            spans = [match.span() for match in _mangled(mark, free, words)][: len(waiting[mark])]
            for start, end in spans:
                self._take(start, end, waiting[mark].popleft())
            free = blanked(free, spans)
        # An address may have been part of a mangled tag.
        self.spare = [t for t in self.spare if t.kind is Kind.TAG or free[t.start] != "\0"]

    def _take(self, start: int, end: int, index: int, text: str | None = None) -> None:
        token = self.missing.pop(index)
        self.found.append(Remains(start, end, index, text or self.source[token.start : token.end]))


def _mangled(mark: str, text: str, source_words: str) -> list[re.Match[str]]:
    """Find a mark that has lost some of its signs, or has gained spaces or capitals."""
    if element := re.fullmatch(r"(?s)<(\w+)>.*</\1>", mark):  # Its code may be translated too.
        name = element[1]
        pattern = rf"(?:< ?)?(?<![\w/]){name} ?>[^\0]{{0,200}}?<? ?/ ?{name} ?>"
        if matches := list(re.finditer(pattern, text)):
            return matches
        mark = mark[len(name) + 2 : -len(name) - 3] or mark
    pieces = _PIECE.findall(mark)
    words = [at for at, piece in enumerate(pieces) if piece.isalnum()]
    if len(pieces) > _LONGEST_MANGLED or not words:
        return [] if mark in source_words else list(re.finditer(re.escape(mark), text))
    first, last = words[0], words[-1]
    head = "".join(rf"(?:{re.escape(sign)} ?)?" for sign in pieces[:first])
    core = "".join(
        rf" ?{piece}" if piece.isalnum() else rf"(?: ?{re.escape(piece)})?"
        for piece in pieces[first + 1 : last + 1]
    )
    tail = "".join(rf"(?: ?{re.escape(sign)})?" for sign in pieces[last + 1 :])
    is_closer = mark[1:2] == "/"
    pattern = rf"{head}(?<![^\W_])(?P<core>{pieces[first]}{core})(?![^\W_]){tail}"
    matches = []
    for match in re.finditer(pattern, text, re.IGNORECASE):
        signs = match[0].replace(match["core"], "", 1).strip(' .,:"')
        # With no sign left, it is an ordinary word unless it is spelt as in the mark alone.
        is_bare_copy = len(match[0]) > 2 and pieces[first] in match[0]
        is_mark = signs or (is_bare_copy and pieces[last].lower() not in source_words.lower())
        if is_mark and (not is_closer or "/" in signs):
            matches.append(match)
    return matches
