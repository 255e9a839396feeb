"""Mends the markup of a translation whose search could not be constrained."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from fairseq_ext.text.markup import syntax
from fairseq_ext.text.markup.accelerators import Accelerator
from fairseq_ext.text.markup.guard import UNESCAPED, breaks_markup
from fairseq_ext.text.markup.marks import Kind, Role, Token
from fairseq_ext.text.markup.remains import find_remains
from fairseq_ext.text.markup.scanner import scan, with_blank_marks
from fairseq_ext.text.markup.verbatim import MORE_OF_AN_ADDRESS
from fairseq_ext.text.words import TOKEN

_SIGNS = re.compile(r"[%{}<>@$&*_~`\[\]|\\#]|:(?=//|:)|(?<=www)\.")
_ESCAPES = {"&": "&amp;", "<": "&lt;"}
_SPACED = re.compile(syntax.SPACED)
_GAP = "\0"
_NEAR = 9  # In characters or in words.


@dataclass
class _Placed:
    """One of the source's tokens, and its place among the translation's words."""

    token: Token
    text: str
    at: int = -1
    rank: float = 0  # Orders the marks that share a place.


def repair(text: str, source: str) -> str:
    """Return a translation with its source's markup restored, or unchanged if none is broken."""
    if not breaks_markup(text, source):
        return text
    if accelerator := Accelerator.of(source):
        bare = accelerator.removed(source)
        restored = accelerator.restored(_repaired(accelerator.removed(text), bare))
        return source if breaks_markup(restored, source) else restored
    return _repaired(text, source)


def _repaired(text: str, source: str) -> str:
    """Repair a translation's markup by trying ever stronger remedies.

    The last remedy is to return the source itself, as it cannot be at fault.
    """
    if not breaks_markup(text, source):
        return text
    words, marks = _taken_apart(text, source)
    _place_missing(marks, words, source)
    in_own_order = sorted(marks, key=lambda mark: (mark.at, mark.rank))
    places = [mark.at for mark in in_own_order]
    ordered = (mark for mark in marks if _is_ordered(mark))
    reordered = [next(ordered) if _is_ordered(mark) else mark for mark in in_own_order]
    copied = [_Placed(mark.token, source[mark.token.start : mark.token.end]) for mark in marks]
    without_signs = _SIGNS.sub(_GAP, words)
    for plain in (words, re.sub("[{}]", _GAP, words), without_signs):
        for order in (in_own_order, reordered, copied):
            written = _written(plain, order, places, source)
            if not breaks_markup(written, source):
                return written
    written = f"{source} {without_signs.replace(_GAP, ' ').strip()}"
    return source if breaks_markup(written, source) else written


def _is_ordered(mark: _Placed) -> bool:
    return mark.token.keeps_order or mark.token.role is Role.PARTS


def _taken_apart(text: str, source: str) -> tuple[str, list[_Placed]]:
    """Return the translation with a gap for each mark, and the source's marks with their gaps."""
    marks = [_Placed(token, source[token.start : token.end]) for token in scan(source)]
    words, at = "", 0
    for remains in find_remains(text, source):
        words += text[at : remains.start]
        if remains.index is not None:
            mark = marks[remains.index]
            mark.text, mark.at = remains.text, len(words)
        words, at = words + _GAP, remains.end
    # An entity that has become a word or a plain character is not missed.
    needed = [mark for mark in marks if mark.at >= 0 or mark.token.kind is not Kind.ENTITY]
    return words + text[at:], needed


def _place_missing(marks: list[_Placed], words: str, source: str) -> None:
    """Put each mark that has no place beside a copied word, or else by proportion."""
    own = [word.span() for word in TOKEN.finditer(words)]
    theirs = [word.span() for word in TOKEN.finditer(with_blank_marks(source))]
    own_starts, their_starts = [start for start, _ in own], [start for start, _ in theirs]
    copies = _copies([source[a:b].casefold() for a, b in theirs], [words[a:b] for a, b in own])
    limits = [len(words)]  # For each mark, the place of the next one that was found.
    for mark in reversed(marks):
        limits.append(mark.at if mark.at >= 0 else limits[-1])
    by_start = {mark.token.start: mark for mark in marks}
    for index, mark in enumerate(marks):
        if mark.at >= 0:
            continue
        token = mark.token
        if inner := _first_inside(marks, index):
            mark.at = inner.at if token.role is Role.OPENS else _end(inner, words)
            mark.rank = inner.rank + (-0.5 if token.role is Role.OPENS else 0.5)
            mark.rank -= len(marks) * (mark.at > inner.at)
            continue
        before = bisect_left(their_starts, token.start)  # The number of words before it.
        partner = by_start.get(-1 if token.partner is None else token.partner)
        is_opener = partner is not None and partner.token.start > token.start
        beside = [(before - 1, 1), (before, 0)][:: -1 if is_opener else 1]
        anchors = [copies[word] + step for word, step in beside if word in copies]
        scale = len(own) / max(1, len(theirs))
        place = round(before * scale)
        if partner and partner.at >= 0:
            width = before - bisect_left(their_starts, partner.token.start)
            least = bisect_left(own_starts, partner.at) + (width > 0) - (width < 0)
            if width:
                anchors = [
                    a for a in anchors if (a - least) * width >= 0 and abs(a - least) < _NEAR
                ]
            place = bisect_left(own_starts, partner.at) + round(width * scale)
            place = max(place, least) if width > 0 else min(place, least)
        elif is_opener and not anchors:
            place = min(place, len(own) - 1)
        place = min(max(anchors[0] if anchors else place, 0), len(own))
        mark.rank = (index - len(marks)) if _leads(token, source) or place == 0 else index + 1
        mark.at = _offset(token, source, place, own, words)
        if token.role is Role.PARTS:
            earliest = _end(marks[index - 1], words) if index else 0
            mark.at = min(max(mark.at, earliest), limits[-index - 1])
            mark.rank = index - len(marks) if mark.at == limits[-index - 1] else mark.rank


def _first_inside(marks: list[_Placed], index: int) -> _Placed | None:
    """Return the mark that touches a half of a pair from the inside, if it has a place."""
    token = marks[index].token
    if token.role is Role.OPENS and marks[index + 1].token.start == token.end:
        return marks[index + 1] if marks[index + 1].at >= 0 else None
    if token.role is Role.CLOSES and marks[index - 1].token.end == token.start:
        return marks[index - 1]
    return None


def _end(mark: _Placed, words: str) -> int:
    return mark.at + words.startswith(_GAP, mark.at)


def _copies(theirs: list[str], own: list[str]) -> dict[int, int]:
    """Map each word that stands once in both texts from its index in the source to the other."""
    own = [word.casefold() for word in own]
    counts, places = Counter(theirs) + Counter(own), {word: at for at, word in enumerate(own)}
    return {
        at: places[word]
        for at, word in enumerate(theirs)
        if word in places and counts[word] == 2 and (len(word) > 2 or word.isdigit())
    }


def _leads(token: Token, source: str) -> bool:
    return not source[max(0, token.start - _NEAR) : token.start].strip()


def _offset(token: Token, source: str, place: int, own: list[tuple[int, int]], words: str) -> int:
    """Return where a mark goes that is to have `place` words before it."""
    if _leads(token, source) or not own:
        return 0
    if not source[token.end : token.end + _NEAR].strip():
        return len(words.rstrip())
    follows_a_stop = source[max(0, token.start - 2) : token.start].rstrip()[-1:] in ".,:;!?"
    if place == 0 or (place < len(own) and (token.role is Role.OPENS or follows_a_stop)):
        return own[place][0]
    return own[place - 1][1]


def _written(words: str, marks: list[_Placed], places: list[int], source: str) -> str:
    """Return the words with the marks at their places, and spaces where a mark needs them."""
    bare = set(UNESCAPED.findall(with_blank_marks(source)))
    is_escaped = any(token.kind is Kind.ENTITY for token in scan(source))

    def escaped(found: re.Match[str]) -> str:
        return found[0] if found[0] in bare else _ESCAPES.get(found[0], f"&{found[0]}")

    ends = zip([0, *places], [*places, len(words)], strict=True)
    pieces = [
        re.sub(r", ?\0++(?=[.!?])| ?\0[ \0]*", _closed_gap, words[start:end]) for start, end in ends
    ]
    if is_escaped:
        pieces = [re.sub(r"&(?=\w+;|#\d+;)", "", piece) for piece in pieces]
        pieces = [UNESCAPED.sub(escaped, piece) for piece in pieces]
    done, last = [], pieces[0]
    for mark, piece in zip(marks, pieces[1:], strict=True):
        joined = _joined(last, mark, piece, source)
        done.append(joined[:-_NEAR])
        last = joined[-_NEAR:]
    written = "".join(done) + last
    return written if words[:1].isspace() or words[-1:].isspace() else written.strip(" ")


def _closed_gap(gap: re.Match[str]) -> str:
    after = gap.string[gap.end() : gap.end() + 1]
    is_between_words = gap.start() > 0 and gap.string[gap.start() - 1].isalnum() and after.isalnum()
    return " " if is_between_words or (" " in gap[0] and not (after and after in ".,!?")) else ""


def _joined(left: str, mark: _Placed, right: str, source: str) -> str:
    token = mark.token
    before, after = source[token.start - 1 : token.start], source[token.end : token.end + 1]
    if mark.text == "::":
        left = left.rstrip(".:")
    elif token.kind is Kind.LAYOUT and not (before.isspace() or after.isspace()):
        return left.rstrip(" ") + mark.text + right.lstrip(" ")
    if token.role is Role.OPENS and not after.isspace():
        left, right = left + " " * (right[:1] == " " and left[-1:] != " "), right.lstrip(" ")
    elif token.role is Role.CLOSES and not before.isspace():
        left, right = left.rstrip(" "), " " * (left[-1:] == " " and right[:1].isalnum()) + right
    is_spaced_before = before.isspace() or (token.role is not Role.CLOSES and not before.isalnum())
    is_spaced_after = after.isspace() or (token.role is not Role.OPENS and not after.isalnum())
    if left and is_spaced_before and _SPACED.match(left[-1]):
        left += before if before.isspace() else " "
    elif before.isspace() and left[-1:].strip() and token.kind in (Kind.LAYOUT, Kind.PREFIX):
        left += before
    if is_spaced_after and (_SPACED.match(right) or (after.isspace() and not right)):
        right = (after if after.isspace() else " ") + right
    runs_on = token.kind is Kind.ADDRESS and MORE_OF_AN_ADDRESS.match(right)
    if runs_on or (token.kind is Kind.PREFIX and right[:1].strip()):
        right = f" {right}"
    return left + mark.text + right
