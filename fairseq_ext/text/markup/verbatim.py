"""Looks for a source's very marks in a translation, as a constrained search writes them.

Marks that have come to touch, as in `**a***b*`, may scan differently without being broken.
"""

import re
from collections import Counter

from fairseq_ext.text.markup.marks import Kind, Role, Token, blanked
from fairseq_ext.text.markup.scanner import scan

MORE_OF_AN_ADDRESS = re.compile(r"[-/.?#=_~&+]{0,9}[A-Za-z0-9]")
_MOST_ALIKE = 50


def without_copied_marks(text: str, source: str) -> str | None:
    """Return the text with the source's marks blanked, or None if one is lost or misplaced."""
    tokens = [token for token in scan(source) if _is_literal(token)]
    written = {token.start: source[token.start : token.end] for token in tokens}
    wanted = Counter(written.values())
    if not all(mark in text for mark in wanted):
        return None
    pattern = "|".join(map(re.escape, sorted(wanted, key=len, reverse=True)))
    found = list(re.finditer(pattern, text)) if tokens else []
    free = {written[t.start] for t in tokens if not (t.keeps_order or t.role is Role.PARTS)}
    ordered = wanted.keys() - free
    order = [mark for mark in written.values() if mark in ordered]
    if Counter(f[0] for f in found) != wanted or [f[0] for f in found if f[0] in ordered] != order:
        return None
    alike: dict[tuple[str, bool], list[Token]] = {}
    for token in tokens:
        closes = token.partner is not None and token.partner < token.start
        alike.setdefault((written[token.start], closes), []).append(token)
    plain = blanked(text, (each.span() for each in found))
    awaited: list[set[str]] = []  # For each open pair, the marks that may close it.
    for each in found:
        closes = bool(awaited) and each[0] in awaited[-1]
        same = alike.get((each[0], closes), [])[:_MOST_ALIKE]
        if not any(_is_placed_like(token, source, each.span(), plain) for token in same):
            return None
        if closes:
            awaited.pop()
        elif closers := {written[t.partner] for t in same if t.partner is not None}:
            awaited.append(closers)
    is_sound = not awaited and all(_has_the_emphasis(plain, source, sign) for sign in "*_~")
    return plain if is_sound else None


def _is_literal(token: Token) -> bool:
    if token.kind is Kind.EMPHASIS:
        return token.role is Role.STANDS
    return token.kind is not Kind.PREFIX or token.key is not None


def _has_the_emphasis(plain: str, source: str, sign: str) -> bool:
    """Whether a text has as many of an emphasis sign as its source, in runs that can pair up."""
    halves = [
        token
        for token in scan(source)
        if token.kind is Kind.EMPHASIS and token.partner is not None and source[token.start] == sign
    ]
    if not halves or any(half.role is Role.PARTS for half in halves):
        return plain.count(sign) >= sum(h.end - h.start for h in halves if h.role is not Role.PARTS)
    may_be_glued = any(_is_inside_a_word(source, half.start, half.end) for half in halves)
    count = lowest = highest = 0  # The last two bound the number of signs that are open.
    for run in re.finditer(rf"\{sign}+", plain):
        start, end = run.span()
        if _is_inside_a_word(plain, start, end) and not may_be_glued:
            continue
        may_close, may_open = plain[start - 1 : start].strip(), plain[end : end + 1].strip()
        if may_close or may_open:
            count += len(run[0])
            lowest = max(0, lowest + (-len(run[0]) if may_close else len(run[0])))
            highest += len(run[0]) if may_open else -len(run[0])
            if highest < 0:
                return False
    return lowest == 0 and count >= sum(half.end - half.start for half in halves)


def _is_inside_a_word(text: str, start: int, end: int) -> bool:
    return text[start - 1 : start].isalnum() and text[end : end + 1].isalnum()


def _is_placed_like(token: Token, source: str, span: tuple[int, int], plain: str) -> bool:
    """Whether a copied mark has the same kind of neighbours as it has in the source.

    No letter may touch a mark, and no space may be just inside a pair, unless so in the source.
    """
    start, end = span
    if token.kind is Kind.ADDRESS and MORE_OF_AN_ADDRESS.match(plain, end):
        return False
    if token.kind is Kind.PREFIX and plain[max(0, start - 20) : start].strip(" \t\0")[-1:].strip():
        return False
    sides = (
        (plain[start - 1 : start], source[token.start - 1 : token.start], Role.CLOSES),
        (plain[end : end + 1], source[token.end : token.end + 1], Role.OPENS),
    )
    for here, there, role_if_inside in sides:
        is_wrong = str.isspace if token.role is role_if_inside else str.isalnum
        if is_wrong(here) and not is_wrong(there):
            return False
    return True
