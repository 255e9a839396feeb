"""The entries of a PO file, with their places in its text. Libraries keep no such places."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fairseq_ext.errors import InputError
from fairseq_ext.lists.catalogues.content import Content
from fairseq_ext.lists.lines import excerpt

MAX_FORMS = 20
_STRING = r'"(?:[^"\\\r\n]++|\\[^\r\n])*+"'
_TOKEN = re.compile(
    r"[\s\ufeff]*+(?:(?P<comment>#[^\r\n]*+(?:\r\n?|\n)?)"
    r"|(?P<field>(?P<keyword>msgctxt|msgid_plural|msgid|msgstr)"
    rf"(?:[ \t]*+\[[ \t]*+(?P<form>[0-9]{{1,9}})[ \t]*+\])?(?P<strings>(?:\s*+{_STRING})++))"
    r"|(?P<other>[^\r\n]++)|\Z)"
)
_ESCAPE = re.compile(r"((?:\\(?:[0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{1,2}))++)|\\(.)")
_UNESCAPED = dict(zip('ntrabfv\\"', '\n\t\r\a\b\f\v\\"', strict=True))
_ESCAPED = str.maketrans({value: f"\\{letter}" for letter, value in _UNESCAPED.items()})
_WIDTH = 77  # Between the quotes, as gettext wraps.


@dataclass(frozen=True, slots=True)
class Part:
    """A keyword's text, or a comment with its line end. `start` and `end` enclose all of it."""

    text: str
    start: int
    end: int
    line: int


@dataclass(slots=True)
class Entry:
    """An entry of a PO file, with its comments and its fields.

    `fields` is by keyword, such as `msgid` or `msgstr[1]`, in the file's order.
    """

    comments: list[Part] = field(default_factory=list)
    fields: dict[str, Part] = field(default_factory=dict)

    def text(self, keyword: str) -> str:
        return self.fields[keyword].text if keyword in self.fields else ""

    def comments_of(self, kind: str) -> list[Part]:
        return [comment for comment in self.comments if comment.text.startswith(kind)]

    @property
    def flags(self) -> list[str]:
        return " ".join(each.text[2:] for each in self.comments_of("#,")).replace(",", " ").split()

    @property
    def forms(self) -> list[Part]:
        return [part for keyword, part in self.fields.items() if keyword.startswith("msgstr")]

    @property
    def has_plural(self) -> bool:
        return "msgid_plural" in self.fields

    @property
    def is_header(self) -> bool:
        return not self.text("msgid") and "msgctxt" not in self.fields


def read_entries(content: Content) -> Iterator[Entry]:
    """Yield every entry but the obsolete ones."""
    entry, line, counted_to = Entry(), 1, 0
    for token in _TOKEN.finditer(content.text):
        if (kind := token.lastgroup) is None:
            break
        start, end = token.span(kind)
        line += content.text.count(content.line_end[-1], counted_to, start)
        counted_to = start
        if kind == "other":
            raise _unreadable(token[kind], line)
        keyword = f"msgstr[{int(token['form'])}]" if token["form"] else token["keyword"]
        if entry.forms and keyword in (None, "msgctxt", "msgid"):
            yield entry
            entry = Entry()
        if keyword or entry.fields:
            _check_order(entry, keyword or "a comment", line)
            text = _unquoted(token["strings"], content.encoding, line)
            entry.fields[keyword] = Part(text, start, end, line)
        elif token[kind].startswith("#~"):
            entry.comments.clear()  # They belong to the obsolete entry.
        else:
            entry.comments.append(Part(token[kind], start, end, line))
    if entry.forms:
        yield entry
    elif entry.fields:
        _check_order(entry, "the end of the file", line)


def _check_order(entry: Entry, found: str, line: int) -> None:
    if len(entry.forms) > MAX_FORMS:
        cause = f"this entry passes the limit of {MAX_FORMS} plural forms"
        raise InputError(cause, "Remove the others", line=line)
    if entry.has_plural:
        allowed = [f"msgstr[{len(entry.forms)}]"]
    elif "msgid" in entry.fields and not entry.forms:
        allowed = ["msgstr", "msgid_plural"]
    else:
        allowed = ["msgid"] if entry.fields else ["msgid", "msgctxt"]
    if found not in allowed:
        raise InputError(f"expected {allowed[0]}, found {found}", "Fix the entry", line=line)


def _unreadable(text: str, line: int) -> InputError:
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return InputError("found the mark of a merge conflict", "Resolve it", line=line)
    cause = f"expected a comment, or a keyword and a string in quotes, found {excerpt(text)}"
    return InputError(cause, 'Close each string on its line, and write \\" inside it', line=line)


def _unquoted(strings: str, encoding: str, line: int) -> str:
    def unescaped(escape: re.Match[str]) -> str:
        if escape[1]:
            codes = escape[1].split("\\")[1:]
            data = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes)
            return data.decode(encoding)
        return _UNESCAPED[escape[2]]

    try:
        return "".join(_ESCAPE.sub(unescaped, each[1:-1]) for each in re.findall(_STRING, strings))
    except (KeyError, UnicodeDecodeError):
        cause = "this string has a backslash that starts no valid escape"
        raise InputError(cause, "Write \\\\ for a backslash", line=line) from None


def written_field(keyword: str, text: str, *, wraps: bool = True) -> str:
    """Return a keyword with its string, broken after each line break and at spaces."""
    lines = [line.translate(_ESCAPED) for line in re.findall(r"[^\n]*\n|[^\n]+", text)] or [""]
    if len(lines) > 1 or len(f"{keyword} {lines[0]}") > _WIDTH:
        piece = rf".{{1,{_WIDTH}}}\Z|.{{1,{_WIDTH - 1}}} |[^ ]+ ?" if wraps else ".+"
        lines = ["", *(each for line in lines for each in re.findall(piece, line))]
    return f"{keyword} " + "\n".join(f'"{line}"' for line in lines)
