"""Whether a translation keeps its source's markup. Any good translator's must pass."""

import html
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from fairseq_ext.text.markup import syntax
from fairseq_ext.text.markup.accelerators import Accelerator
from fairseq_ext.text.markup.marks import Kind, Token
from fairseq_ext.text.markup.scanner import scan, with_blank_marks
from fairseq_ext.text.markup.verbatim import without_copied_marks
from fairseq_ext.text.words import UNSPACED

# A translator may add the other kinds, such as emphasis, but none of these.
NEVER_ADDED = {Kind.TAG, Kind.PRINTF, Kind.BRACES, Kind.NAME, Kind.ADDRESS, Kind.CHOICE}
UNESCAPED = re.compile(r"[&<]|(?<![\w&])(?:amp|lt|gt|quot|apos|nbsp|#\d{2,5});")
_QUOTED = re.compile("[„‚“‘«»「]([^„‚“”‘’«»「」]{1,200}+)[“”‘’«»」]")


def breaks_markup(text: str, source: str) -> bool:
    """Whether a translation has lost, translated or invented markup, or its tags no longer nest."""
    if not (syntax.SIGNS.search(text) or syntax.SIGNS.search(source)):
        return False
    if accelerator := Accelerator.of(source):
        bare = accelerator.removed(text)
        if bare == text:
            return True
        text, source = bare, accelerator.removed(source)
    return not (_summary(text).keeps(_summary(source)) or _copies_every_mark(text, source))


@lru_cache(maxsize=64)  # Most guards ask for each text of a list.
def without_markup(text: str) -> str:
    """Return the text with a space for each mark. What may be a number or a letter stays."""
    if not syntax.SIGNS.search(text):
        return text
    if accelerator := Accelerator.of(text):
        text = accelerator.removed(text)
    pieces, at = [], 0
    for token in scan(text):
        if token.kind is Kind.NUMBERED or (token.kind is Kind.PREFIX and token.key is None):
            continue
        shown = html.unescape(text[token.start : token.end]) if token.kind is Kind.ENTITY else " "
        pieces += [text[at : token.start], shown]
        at = token.end
    return "".join(pieces) + text[at:]


@dataclass(frozen=True)
class _Summary:
    """A text's markup, apart from its order and its spelling."""

    text: str
    exact: Counter[Hashable]
    at_least: Counter[Hashable]
    open_braces: int
    nests: bool
    has_entities: bool
    has_elements: bool
    unescaped: frozenset[str]

    def keeps(self, source: "_Summary") -> bool:
        return (
            self.exact.items() == source.exact.items()
            and (not source.at_least or source.at_least <= self.at_least + self._quoted())
            and self.open_braces == source.open_braces
            and (self.nests or not source.nests)
            and self.escapes_like(source)
        )

    def _quoted(self) -> Counter[Hashable]:
        """Count quoted texts as the markup that their quotation marks may stand for.

        The marks may stand for backticks, and in a script without italics for stars.
        """
        quoted = ["".join(found.split()) for found in _QUOTED.findall(self.text)]
        return Counter(
            key for q in quoted for key in (f"`{q}`", "*" if UNSPACED.match(q) else None)
        )

    def escapes_like(self, source: "_Summary") -> bool:
        """Whether the text leaves no character unescaped that the source would escape.

        Among elements, a stray `<` opens a tag that never ends.
        """
        new = self.unescaped - source.unescaped
        return not (new if source.has_entities else source.has_elements and "<" in new)


@lru_cache(maxsize=8)
def _summary(text: str) -> _Summary:
    tokens = scan(text)
    # Where a text has branches, the language decides how often a part stands in it.
    has_branches = any(token.kind is Kind.CHOICE for token in tokens)
    exact: Counter[Hashable] = Counter()
    at_least: Counter[Hashable] = Counter()
    position = 0
    for token in _with_inner_tokens(text):
        if (key := token.key) is None:
            continue
        if token.kind is Kind.PRINTF and isinstance(key, tuple):
            position += not key[0]  # `%s %d` may become `%2$d %1$s`, but not `%d %s`.
            key = 0 if has_branches else int(key[0] or position), key[1]
        counts = exact if token.kind in NEVER_ADDED else at_least
        is_counted = token.kind in (Kind.TAG, Kind.EMPHASIS, Kind.PREFIX) or key in ("{}", "|")
        counts[key] = counts[key] + 1 if is_counted and not has_branches else 1
    return _Summary(
        text,
        exact,
        at_least,
        text.count("{") - text.count("}"),
        not any(token.is_lone for token in tokens),
        any(token.kind is Kind.ENTITY for token in tokens),
        any(token.kind is Kind.TAG and text[token.start] == "<" for token in tokens),
        frozenset(UNESCAPED.findall(with_blank_marks(text))),
    )


def _with_inner_tokens(text: str) -> Iterator[Token]:
    for token in scan(text):
        yield token
        if token.inside and syntax.SIGNS.search(token.inside):
            yield from (t for t in scan(token.inside) if t.kind in NEVER_ADDED)


def _copies_every_mark(text: str, source: str) -> bool:
    """Whether the text has the source's very marks, well placed, and no others."""
    plain = without_copied_marks(text, source)
    if plain is None:
        return False
    rest = _summary(plain.replace("\0", " "))
    return not (rest.exact or rest.open_braces) and rest.escapes_like(_summary(source))
