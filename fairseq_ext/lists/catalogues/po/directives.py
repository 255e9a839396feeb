"""The directives of a format string, which a translation must keep for `msgfmt --check-format`.

They are not what `text/markup` finds: under the flag `python-format`, `50% of` holds `% o`.
"""

import re
from collections.abc import Iterable

_PRINTF = re.compile(
    r"%<PRI\w{1,20}>|%\{\w{1,80}\}|%(?:\([^()]{0,200}\)|<\w{1,80}>)?[-+ #'I*$.,\d]*+[hlLqjzZt]*+.?",
    re.DOTALL,
)
_BRACES = re.compile(r"\{\{|\}\}|\{[^{}]{0,200}\}|[{}]")
_NUMBERED = re.compile(r"%L?(?:\d+|n)")
_TILDES = re.compile(r"~[-+\d,#:@vV]*+.?", re.DOTALL)
_PATTERNS = {
    "python-brace": _BRACES,
    "perl-brace": _BRACES,
    "csharp": _BRACES,
    "c++": _BRACES,
    "rust": _BRACES,
    "java": re.compile(r"''|'|\{[^{}]{0,200}\}|[{}]"),
    "qt": _NUMBERED,
    "qt-plural": _NUMBERED,
    "kde": _NUMBERED,
    "sh": re.compile(r"\$(?:\{[^{}]{0,200}\}|\w*)"),
    "lisp": _TILDES,
    "scheme": _TILDES,
}
_FLAG = re.compile(r"(?!no-|impossible-)(?:possible-)?(.+)-format")
_LITERALS = ("%%", "{{", "}}", "''", "~~")
_NAMES_ITS_ARGUMENT = re.compile(r"%(?:[({]|<(?!PRI)|\d+\$|L?\d+\Z)|\{[^:}]|\$.")
_POSITIONAL = re.compile(r"%([1-9][0-9]{0,2})\$([^*]+)")
_WITH_POSITIONS = ("c", "objc", "php", "javascript", "java-printf")


def keeps_directives(text: str, source: str, flags: Iterable[str]) -> bool:
    """Whether a translation keeps its source's directives, in each format that the flags name."""
    formats = {found[1] for found in map(_FLAG.fullmatch, flags) if found}
    return all(_directives(text, name) == _directives(source, name) for name in formats)


def _directives(text: str, name: str) -> list[str]:
    """Return a text's format directives in the order of their arguments.

    Their order in the text is free if each names its own argument.
    """
    found = [each for each in _PATTERNS.get(name, _PRINTF).findall(text) if each not in _LITERALS]
    if not all(map(_NAMES_ITS_ARGUMENT.match, found)):
        return found
    distinct = sorted(set(found))
    placed = sorted(
        (int(each[1]), each[2]) for each in map(_POSITIONAL.fullmatch, distinct) if each
    )
    if name in _WITH_POSITIONS and [place for place, _ in placed] == [*range(1, len(distinct) + 1)]:
        return [f"%{rest}" for _, rest in placed]
    return distinct
