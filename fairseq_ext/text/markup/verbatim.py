"""Looks for a source's very marks in a translation, as a constrained search writes them.

Marks that have come to touch, as in `**a***b*`, may scan differently without being broken.
"""

import re
from collections import Counter

from fairseq_ext.text.markup.marks import Kind, Role, Token, blanked
from fairseq_ext.text.markup.scanner import scan

_MORE_OF_AN_ADDRESS = re.compile(r"[-/.?#=_~&+]{0,9}[A-Za-z0-9]")
_MOST_ALIKE = 50


def without_copied_marks(text: str, source: str) -> str | None:
    """Return the text with the source's marks blanked, or None unless all are there and in place."""
    tokens = [t for t in scan(source) if t.kind is not Kind.PREFIX or t.key is not None]
    written = {token.start: source[token.start : token.end] for token in tokens}
    wanted = Counter(written.values())
    if not tokens or not all(mark in text for mark in wanted):
        return None
    found = list(re.finditer("|".join(map(re.escape, sorted(wanted, key=len)[::-1])), text))
    ordered = {written[t.start] for t in tokens if t.keeps_order or t.role is Role.PARTS}
    order = [mark for mark in written.values() if mark in ordered]
    if Counter(f[0] for f in found) != wanted or [f[0] for f in found if f[0] in ordered] != order:
        return None
    alike: dict[tuple[str, bool], list[Token]] = {}
    for token in tokens:
        alike.setdefault((written[token.start], token.role is Role.CLOSES), []).append(token)
    plain = blanked(text, (each.span() for each in found))
    awaited: list[set[str]] = []  # For each open pair, the marks that may close it.
    for each in found:
        closes = bool(awaited) and each[0] in awaited[-1]
        same = alike.get((each[0], closes), [])[:_MOST_ALIKE]
        if not any(_is_placed_like(token, source, each.span(), plain) for token in same):
            return None
        if closes:
            awaited.pop()
        elif same[0].role is Role.OPENS:
            awaited.append({written[t.partner] for t in same if t.partner is not None})
        elif same[0].role is Role.PARTS and awaited:
            return None
    return None if awaited else plain


def _is_placed_like(token: Token, source: str, span: tuple[int, int], plain: str) -> bool:
    """No letter touches a mark, and no space is just inside a pair, unless so in the source."""
    start, end = span
    if token.kind is Kind.ADDRESS and _MORE_OF_AN_ADDRESS.match(plain, end):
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
