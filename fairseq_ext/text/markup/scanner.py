"""Finds the markup of a text, in one pass from left to right."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from html.entities import html5

from fairseq_ext.text.markup import syntax
from fairseq_ext.text.markup.marks import Kind, Mark, Role, Token, blanked
from fairseq_ext.text.markup.tags import Tags

_DEEPEST = 50  # How far down a closing half looks for its partner.
_SPACED = re.compile(syntax.SPACED)


def find_marks(text: str) -> Sequence[Mark]:
    """Return the marks that a translation copies, in their order. They never overlap."""
    if not syntax.SIGNS.search(text):
        return ()
    return [Mark(t.start, t.end, text[t.start : t.end], t.role, t.keeps_order) for t in scan(text)]


@lru_cache(maxsize=256)
def scan(text: str) -> Sequence[Token]:
    """Return the tokens of `find_marks`. They are cached, and must not be changed."""
    return _Scanner(text).tokens()


def with_blank_marks(text: str) -> str:
    return blanked(text, ((token.start, token.end) for token in scan(text)))


class _Scanner:
    """Reads a text's markup into tokens, with a rule for each pattern.

    Each rule takes its pattern's match, and returns where to go on, or None to decline it.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._found: list[Token] = []
        self._open: list[tuple[str, Token]] = []
        self._blocks: set[int] = set()  # The starts of tags that are both a half and a boundary.
        self._braces: list[tuple[str, str] | None] = []  # Each open choice's name and kind.

    def tokens(self) -> list[Token]:
        at = self._prefixes(0)
        while start := syntax.STARTS.search(self.text, at):
            at = self._read(start.start())
        self._settle_pairs()
        return self._found

    def _read(self, at: int) -> int:
        for pattern, rule in _RULES.get(self.text[at], _AT_A_LETTER):
            if (match := pattern.match(self.text, at)) and (end := rule(self, match)):
                return end
        return at + 1

    def _add(self, token: Token) -> int:
        if token.inside and "%" in token.inside:
            found = syntax.PRINTF.finditer(syntax.ADDRESS.sub(" ", token.inside))
            token.keeps_order |= any(each["kind"] and not each["place"] for each in found)
        self._found.append(token)
        return token.end

    # Pairs

    def _opens(self, name: str, token: Token) -> int:
        token.role = Role.OPENS
        self._open.append((name, token))
        return self._add(token)

    def _take_opener(self, name: str, kind: Kind) -> Token | None:
        """Pop the nearest opening mark of this name. Only a tag may close across an open tag."""
        for depth, (other, token) in enumerate(self._open[: -_DEEPEST - 1 : -1], 1):
            if other == name:
                del self._open[-depth:]
                return token
            if token.kind is Kind.TAG and kind is not Kind.TAG:
                break
        return None

    def _closes(self, opener: Token | None, token: Token) -> int:
        token.role = Role.CLOSES
        if opener:
            opener.partner, token.partner = token.start, opener.start
        return self._add(token)

    def _settle_pairs(self) -> None:
        """Decide the final role of each opening and closing mark, once the text is read.

        A tag without its other half stands alone, and any other lone half is plain text. A pair
        around a boundary becomes two boundaries.
        """
        found, self._found = self._found, []
        last_boundary, openers = -1, {}
        for token in found:
            token.is_lone = token.role in (Role.OPENS, Role.CLOSES) and token.partner is None
            if token.start in self._blocks:
                token.role = Role.PARTS
            elif token.is_lone:
                if token.kind is not Kind.TAG:
                    continue
                token.role, token.keeps_order = Role.STANDS, True
            elif token.role is Role.OPENS:
                openers[token.partner] = token
            elif token.role is Role.CLOSES and openers[token.start].start < last_boundary:
                token.role = openers[token.start].role = Role.PARTS
                if token.kind is Kind.EMPHASIS:  # Markdown itself may not see a pair here.
                    token.key = None
            if token.role is Role.PARTS:
                last_boundary = token.start
            self._found.append(token)

    # Placeholders and addresses

    def printf(self, match: re.Match[str]) -> int:
        if match["kind"]:
            key, keeps_order = (match["place"], match["kind"]), not match["place"]
            return self._add(Token(*match.span(), Kind.PRINTF, key, keeps_order=keeps_order))
        return self._add(Token(*match.span(), Kind.NAME, None if match[0] == "%%" else match[0]))

    def numbered(self, match: re.Match[str]) -> int | None:
        return self._add(Token(*match.span(), Kind.NUMBERED, match[0])) if self._is_qt else None

    @cached_property
    def _is_qt(self) -> bool:
        return "%1" in syntax.NUMBERED.findall(self.text)

    def template(self, match: re.Match[str]) -> int:
        key = "".join(match[0].split())
        kind = Kind.BRACES if "{" in key else Kind.NAME
        keeps_order = key.startswith(("{}", "{:", "{!", "{%", "{{#", "{{/", "{{else"))
        return self._add(Token(*match.span(), kind, key, keeps_order=keeps_order))

    def address(self, match: re.Match[str]) -> int:
        return self._add(Token(*match.span(), Kind.ADDRESS, match[match.lastindex or 0]))

    def path(self, match: re.Match[str]) -> int:
        return self._add(Token(*match.span(), Kind.CODE))

    # ICU's choices

    def choice(self, match: re.Match[str]) -> int:
        self._braces.append((match[1], match[2]))
        return self._branch(match, (match[1], match[2]))

    def branch_end(self, match: re.Match[str]) -> int | None:
        if not (self._braces and (choice := self._braces[-1])):
            return None
        if not match["branch"]:
            self._braces.pop()
        return self._branch(match, choice)

    def _branch(self, match: re.Match[str], choice: tuple[str, str]) -> int:
        branch = match["branch"] or "the end"
        is_optional = choice[1] != "select" and syntax.OPTIONAL_PLURAL.fullmatch(branch)
        key = None if is_optional else (*choice, branch)
        return self._add(Token(*match.span(), Kind.CHOICE, key, Role.PARTS))

    def plain_brace(self, match: re.Match[str]) -> int:
        if match[0] == "{":
            self._braces.append(None)
        elif self._braces:
            self._braces.pop()
        return match.end()

    def count(self, match: re.Match[str]) -> int | None:
        for choice in self._braces[: -_DEEPEST - 1 : -1]:
            if choice and choice[1] != "select":
                return self._add(Token(*match.span(), Kind.CHOICE, (choice[0], "#")))
        return None

    # Tags and entities

    @cached_property
    def _xml(self) -> Tags:
        return Tags(syntax.TAG, self.text)

    @cached_property
    def _bbcode(self) -> Tags:
        return Tags(syntax.BBCODE, self.text)

    def tag(self, match: re.Match[str]) -> int | None:
        if not (token := (self._xml if match.re is syntax.TAG else self._bbcode).token(match)):
            return None
        if token.role not in (Role.OPENS, Role.CLOSES):
            return self._add(token)
        if match[2].lower() in syntax.BLOCK_TAGS:
            self._blocks.add(token.start)
        name = match[0][0] + match[2]
        if token.role is Role.OPENS:
            return self._opens(name, token)
        return self._closes(self._take_opener(name, Kind.TAG), token)

    def comment(self, match: re.Match[str]) -> int:
        return self._add(Token(*match.span(), Kind.CODE))

    def entity(self, match: re.Match[str]) -> int:
        is_character = match[0][1] == "#" or match[0][1:] in html5
        if is_character:
            return self._add(Token(*match.span(), Kind.ENTITY))
        return self._add(Token(*match.span(), Kind.NAME, match[0]))

    # Markdown and reStructuredText

    def code(self, match: re.Match[str]) -> int:
        return self._add(Token(*match.span(), Kind.CODE, "".join(match[0].split())))

    def code_span(self, match: re.Match[str]) -> int:
        inside = match[2] or match[3]
        # Around a placeholder, backticks are often mere quotes.
        is_quoted = match[3] and (
            syntax.PRINTF.fullmatch(inside) or syntax.BRACES.fullmatch(inside)
        )
        key = None if is_quoted else "".join(match[0].split())
        return self._add(Token(*match.span(), Kind.CODE, key, inside=inside))

    def fence(self, match: re.Match[str]) -> int:
        return self._add(Token(*match.span(), Kind.CODE, match[1], Role.PARTS))

    def reference(self, match: re.Match[str]) -> int | None:
        """Read a reStructuredText reference, unless its underscore closes an emphasis.

        It does so in Markdown's _see `this`_.
        """
        return None if self._open and self._open[-1][0] == "_" else self.role(match)

    def role(self, match: re.Match[str]) -> int:
        """Read a reStructuredText role, as one mark or as a pair around a translatable title.

        A bare :term:`x` is one mark, since its text is its target. :term:`y <x>` counts as the
        same.
        """
        role, title = match["role"], match["title"]
        start, end = match.span("title")
        titled = syntax.TITLED.fullmatch(title) if title.endswith(">") else None
        key: Hashable = role, " ".join((titled[3] if titled else title).lower().split()).rstrip("_")
        if titled and (role in syntax.TITLED_ROLES or " " in titled[1]):
            end = start + titled.start(2)
        elif role in syntax.PROSE_ROLES:
            key = role
        else:
            return self._add(Token(*match.span(), Kind.CODE, key))
        opener = Token(match.start(), start, Kind.LINK, role=Role.OPENS)
        self._add(opener)
        for inner in scan(self.text[start:end]):
            if inner.role is Role.STANDS:
                self._add(replace(inner, start=start + inner.start, end=start + inner.end))
        return self._closes(opener, Token(end, match.end(), Kind.LINK, key))

    def link_start(self, match: re.Match[str]) -> int:
        return self._opens("[", Token(*match.span(), Kind.LINK))

    def link_end(self, match: re.Match[str]) -> int | None:
        opener = self._take_opener("[", Kind.LINK)
        if not (opener and match.lastindex):
            return None
        token = Token(*match.span(), Kind.LINK, ("]", match[match.lastindex]), inside=match[0])
        return self._closes(opener, token)

    def starred(self, match: re.Match[str]) -> int | None:
        """Read a word between stars as one mark, if it is likely to name a parameter.

        It is if it looks like a parameter, or if the text is about code.
        """
        word = match[1]
        if syntax.IDENTIFIER.search(word):
            return self.code(match)
        is_likely = len(word) == 1 or word in syntax.USUAL_PARAMETERS or self._is_about_code
        if is_likely and word.islower() and word not in syntax.STRESSED_WORDS:
            return self._add(Token(*match.span(), Kind.EMPHASIS, "*"))
        return None

    @cached_property
    def _is_about_code(self) -> bool:
        return bool(syntax.RESTRUCTURED.search(self.text))

    def emphasis(self, match: re.Match[str]) -> int:
        run, (start, end) = match[0], match.span()
        before, after = self.text[start - 1 : start] or " ", self.text[end : end + 1] or " "
        if len(run) > 3:
            return end
        # `**Datei**en` closes, but `Lehrer*innen`, `snake_case` and `f(**options)` do not.
        ends_a_stem = run in ("**", "~~") and before.isalpha() and after.isalpha()
        if not before.isspace() and (ends_a_stem or not _SPACED.match(after)):
            for size in (len(run), 1, 2, 1):  # `***` may close two pairs.
                name = run[:size]
                if start + size <= end and (opener := self._take_opener(name, Kind.EMPHASIS)):
                    start = self._closes(opener, Token(start, start + size, Kind.EMPHASIS, name))
        may_open = not (_SPACED.match(before) or after.isspace() or after in ".,;:/)")
        if may_open and start == match.start():
            self._opens(run, Token(start, end, Kind.EMPHASIS))
        return end

    # Layout

    def escape(self, match: re.Match[str]) -> int:
        if match[0][1].isalpha():
            return self._add(Token(*match.span(), Kind.LAYOUT, match[0][:2], Role.PARTS))
        return self._add(Token(*match.span(), Kind.LAYOUT))

    def boundary(self, match: re.Match[str]) -> int:
        key = None if match[0] == "|" else match[0]  # `News | Sport` is no table.
        return self._add(Token(*match.span(), Kind.LAYOUT, key, Role.PARTS))

    def cell(self, match: re.Match[str]) -> int | None:
        if match.start() not in self._pipes_of_tables:
            return None
        return self._add(Token(*match.span(), Kind.LAYOUT, "|", Role.PARTS))

    @cached_property
    def _pipes_of_tables(self) -> set[int]:
        rows = syntax.TABLE_ROW.finditer(self.text)
        return {at for row in rows for at in range(*row.span()) if self.text[at] == "|"}

    def line(self, match: re.Match[str]) -> int:
        return self._prefixes(match.end())

    def _prefixes(self, at: int) -> int:
        while match := syntax.PREFIX.match(self.text, at):
            at = self._add(Token(*match.span(1), Kind.PREFIX, match["sure"], Role.PARTS))
            if not self.text.startswith(
                ">", match.start(1)
            ):  # Only a quotation holds other blocks.
                break
        return at


_Rule = Callable[[_Scanner, re.Match[str]], int | None]
# The characters that a pattern may start with, the pattern and its rule. The first to take it wins.
_TABLE: list[tuple[str, re.Pattern[str], _Rule]] = [
    ("{", syntax.CHOICE, _Scanner.choice),
    ("}", syntax.BRANCH_END, _Scanner.branch_end),
    ("#", re.compile("#"), _Scanner.count),
    ("{<@$", syntax.TEMPLATE, _Scanner.template),
    ("{$%", syntax.BRACES, _Scanner.template),
    ("{}", re.compile("[{}]"), _Scanner.plain_brace),
    ("%", syntax.PRINTF, _Scanner.printf),
    ("%", syntax.NUMBERED, _Scanner.numbered),
    ("@", syntax.ADDRESS, _Scanner.address),
    ("<", syntax.AUTOLINK, _Scanner.address),
    ("<", syntax.TAG, _Scanner.tag),
    ("<", syntax.COMMENT, _Scanner.comment),
    ("&", syntax.ENTITY, _Scanner.entity),
    ("`~", syntax.FENCE, _Scanner.fence),
    (":", syntax.ROLE, _Scanner.role),
    ("`", syntax.REFERENCE, _Scanner.reference),
    ("`", syntax.CODE_SPAN, _Scanner.code_span),
    ("[", syntax.FOOTNOTE, _Scanner.code),
    ("[", syntax.BBCODE, _Scanner.tag),
    ("![", syntax.LINK_START, _Scanner.link_start),
    ("]", syntax.LINK_END, _Scanner.link_end),
    ("_", syntax.DUNDER, _Scanner.code),
    ("*", syntax.STARRED, _Scanner.starred),
    ("*_~", syntax.DELIMITERS, _Scanner.emphasis),
    ("|", re.compile(r"\|"), _Scanner.cell),
    ("|", syntax.SUBSTITUTION, _Scanner.code),
    ("|", syntax.PIPE, _Scanner.boundary),
    (":", syntax.LITERAL_BLOCK, _Scanner.boundary),
    ("\\", syntax.ESCAPE, _Scanner.escape),
    ("\n", re.compile("\n"), _Scanner.line),
]
_RULES = {
    sign: [(pattern, rule) for starts, pattern, rule in _TABLE if sign in starts]
    for signs, _, _ in _TABLE
    for sign in signs
}
_AT_A_LETTER: list[tuple[re.Pattern[str], _Rule]] = [
    (syntax.ADDRESS, _Scanner.address),
    (syntax.WINDOWS_PATH, _Scanner.path),
]
