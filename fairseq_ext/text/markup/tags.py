"""Reads the tags of XML, HTML, XLIFF and BBCode."""

import re
from collections import defaultdict
from collections.abc import Hashable

from fairseq_ext.text.markup import syntax
from fairseq_ext.text.markup.marks import Kind, Role, Token


class Tags:
    """The tags of one syntax in one text. What a tag is depends on whether it is ever closed."""

    def __init__(self, pattern: re.Pattern[str], text: str) -> None:
        self._closed: set[str] = set()
        self._closers: dict[int, re.Match[str]] = {}
        opened: defaultdict[str, list[int]] = defaultdict(list)
        for tag in pattern.finditer(text):
            if tag[1]:
                self._closed.add(tag[2])
                if opened[tag[2]]:
                    self._closers[opened[tag[2]].pop()] = tag
            elif not tag[3].endswith("/"):
                opened[tag[2]].append(tag.start())

    def token(self, tag: re.Match[str]) -> Token | None:
        """Return the tag, or its whole element if it is code. `<Enter>` and `[empty]` are text."""
        closes, name, attributes = tag.groups()
        is_empty = tag.re is syntax.TAG and attributes.endswith("/")
        if not (is_empty or name in self._closed or _needs_no_closer(tag)):
            return None
        token = Token(*tag.span(), Kind.TAG, _key(tag), inside=attributes)
        if (closer := self._closers.get(tag.start())) and _is_code(tag, closer):
            content = tag.string[tag.end() : closer.start()]
            token.end, token.inside = closer.end(), f"{attributes} {content}{closer[0]}"
            # Translators do translate a folder, a sample address, and the variables of a command.
            if name not in ("file", "sys") and "<var>" not in content:
                token.key = token.key, "".join(content.split())
            token.keeps_order = name in syntax.ORDERED_TAGS
        elif name in self._closed and not is_empty:
            token.role = Role.CLOSES if closes else Role.OPENS
        elif name.lower() in syntax.BLOCK_TAGS:
            token.role = Role.PARTS
        elif is_empty:
            token.keeps_order = name in syntax.ORDERED_TAGS
        else:
            token.keeps_order = "=" in attributes and name.lower() not in syntax.UNCLOSED_TAGS
        return token


def _needs_no_closer(tag: re.Match[str]) -> bool:
    name, attributes = tag[2], tag[3]
    if tag.re is syntax.TAG:
        return "=" in attributes or name.lower() in syntax.UNCLOSED_TAGS
    if attributes:
        return name in syntax.BBCODE_WITH_VALUE and " " not in attributes[1:]
    return name in syntax.UNCLOSED_BBCODE


def _is_code(tag: re.Match[str], closer: re.Match[str]) -> bool:
    if tag[2] == "file":
        return bool(syntax.FILE_NAME.fullmatch(tag.string, tag.end(), closer.start()))
    return tag[2].lower() in syntax.CODE_TAGS or bool(syntax.UNTRANSLATED.search(tag[3]))


def _key(tag: re.Match[str]) -> Hashable:
    """Return the key by which tags are compared.

    It ignores their quotes, the order of their attributes, and the attributes' translated text.
    """
    closes, name, attributes = tag.groups()
    if not attributes:
        return tag[0][0], closes, name
    translated = syntax.TRANSLATED_ATTRIBUTES
    if re.search("type=.?(?:submit|button|reset)", attributes):
        translated |= {"value"}
    kept = sorted(
        (key, "" if key in translated else value.strip("\"'"))
        for key, value in syntax.ATTRIBUTE.findall(attributes.removesuffix("/"))
    )
    return tag[0][0], closes, name, *kept
