"""What a translation must carry over unchanged: placeholders, tags, URLs, addresses and handles."""

import re
from collections import Counter
from functools import lru_cache

_CONVERSION = r"[-+#0]{0,3}\d{0,3}(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|z)?[sdifuxXeEgGcrop@]"
_PRINTF = re.compile(
    rf"%%|%[A-Z_]{{2,40}}%|%\([\w.-]{{1,80}}\){_CONVERSION}"
    # These are percent signs: `5%ige`, `50 %d'économie`, the Turkish `%20den`, and a URL's `%e2`.
    r"|(?!(?:(?<=\d)|(?<=\d ))%[a-z][a-z'’]|%\d+[a-z]{2}|%[a-fE]\d)"
    rf"%(?:(?P<place>[1-9]\d?)\$)?(?P<kind>{_CONVERSION})"
)
_NUMBERED = re.compile(r"(?<![\d%])%[1-9](?![\d$]|[.,]\d)")  # Qt's, and Turkish percentages.
_TEMPLATE = re.compile(
    r"\{\{[^{}]{1,200}\}\}|\{%[^{}]{1,200}%\}|<%[^<>]{1,200}%>|@@\w{1,80}@@"
    r"|(?<![\w$])\$(?:[a-z_]\w+|[A-Z_]{4,})",
    re.ASCII,
)
_SIMPLE = re.compile(
    r"""[$%]?\{ ?\$?[\w.\[\]'"-]{0,80} ?(?:[!:][^{}\s]{1,30}|, ?\w{1,20} ?(?:,[^{}]{0,50})?)?\}"""
)
_CHOICE = re.compile(r"\{\s*+(\w++)\s*+,\s*+(\w++)\s*+,\s*+(?:offset:\s*\d+\s*)?(?==?[\w-]+\s*\{)")
_BRANCH = re.compile(r"\s{0,80}+(=?[\w-]{1,80}+)\s{0,80}+\{")
_PLURALS = re.compile(r"zero|one|two|few|many|other|=\d+")
_ATTRIBUTE = re.compile(r"""([\w:.-]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s"'<>]+))?""")
_TAG = re.compile(r"<(/?)(\w[\w:.-]{0,50})(\s[^<>]{0,2000}?)?(/?)>")
_UNCLOSED_TAGS = {"br", "hr", "img", "input", "wbr", "li", "p", "td", "tr"}
_TRANSLATED_ATTRIBUTES = {"alt", "title", "placeholder", "aria-label", "label"}
_ADDRESS = re.compile(
    r"(?:https?://|\bwww\.)[\w#$%&*+,./:;=?@~-]*[\w/]"
    r"|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
    r"|(?:(?<![\w@])|(?<=\d))@[A-Za-z_]\w*",
    re.ASCII,
)
_SIGNS = re.compile(r"[%{}<@$]|://|www\.")


def breaks_markup(text: str, source: str) -> bool:
    """Whether it has lost, translated or invented any, or has tags that no longer nest."""
    if not (_SIGNS.search(text) or _SIGNS.search(source)):
        return False
    numbered = set(_NUMBERED.findall(source))
    if "%1" in numbered and numbered != set(_NUMBERED.findall(text)):
        return True
    (found, nests), (wanted, has_to_nest) = _markup(text), _markup(source)
    return found != wanted or (has_to_nest and not nests)


def without_markup(text: str) -> str:
    if _SIGNS.search(text):
        text = _without_choices(text, set())
        for pattern in (_TAG, _ADDRESS, _TEMPLATE, _SIMPLE, _PRINTF):
            text = pattern.sub(" ", text)
    return text


@lru_cache(maxsize=8)
def _markup(text: str) -> tuple[Counter[object], bool]:
    """Its parts, and whether its tags nest. A named part may be used any number of times."""
    named: set[object] = set()
    text = _without_choices(text, named)
    has_branches = bool(named)  # Then the language decides how often a part stands in it.
    named.add(("open braces", text.count("{") - text.count("}")))
    tags, nests = _tags(text)
    text = _TAG.sub(lambda tag: f" {tag[3] or ''} ", text)
    named.update(_ADDRESS.findall(text))
    text = _ADDRESS.sub(" ", text)
    named.update("".join(found.split()) for found in _TEMPLATE.findall(text))
    braces = ["".join(found.split()) for found in _SIMPLE.findall(_TEMPLATE.sub(" ", text))]
    named.update(found for found in braces if found != "{}")
    position = 0
    for found in _PRINTF.finditer(text):
        if found["kind"]:  # `%s %d` may become `%2$d %1$s`, but not `%d %s`.
            position += not found["place"]
            named.add((0 if has_branches else int(found["place"] or position), found["kind"]))
        elif found[0] != "%%":
            named.add(found[0])
    return Counter(
        [
            *named,
            *(set(tags) if has_branches else tags),
            *(found for found in braces if found == "{}"),
        ]
    ), nests


def _tags(text: str) -> tuple[list[object], bool]:
    """A lone word in angle brackets, such as `<Enter>`, is text."""
    found = _TAG.findall(text)
    closed = {name for closes, name, _, _ in found if closes}
    tags: list[object] = []
    open_tags: list[str] = []
    nests = True
    for closes, name, attributes, is_empty in found:
        if not (name in closed or name.lower() in _UNCLOSED_TAGS or is_empty or "=" in attributes):
            continue
        is_button = re.search("type=.?(?:submit|button|reset)", attributes)
        translated = _TRANSLATED_ATTRIBUTES | {"value"} if is_button else _TRANSLATED_ATTRIBUTES
        kept = sorted(
            (key, "" if key in translated else value.strip("\"'"))
            for key, value in _ATTRIBUTE.findall(attributes)
        )
        tags.append((closes, name, *kept))
        if closes:
            nests = nests and bool(open_tags) and open_tags.pop() == name
        elif name in closed and not is_empty:
            open_tags.append(name)
    return tags, nests and not open_tags


def _without_choices(text: str, parts: set[object]) -> str:
    """The text with ICU's `{n, plural, one {…} other {…}}` replaced by its branches' own text.

    What has to stay of each choice goes into `parts`. Languages differ in their plural forms.
    """
    if not _CHOICE.search(text):
        return text
    kept: list[str] = []
    inside: list[tuple[str, ...]] = []  # For each open brace: a choice's name and kind, or a role.
    at = 0
    while at < len(text):
        top = inside[-1] if inside else ()
        if len(top) == 2 and (branch := _BRANCH.match(text, at)):
            key = branch[1]
            if top[1] == "select" or key == "other" or not _PLURALS.fullmatch(key):
                parts.add((*top, key))
            inside.append(("branch", *top))
            at = branch.end()
        elif choice := _CHOICE.match(text, at):
            inside.append(choice.groups())
            at = choice.end()
        else:
            character, at = text[at], at + 1
            if character == "{":
                inside.append(("plain",))
            elif character == "}" and inside and inside.pop() != ("plain",):
                character = " "
            elif character == "#" and len(top) == 3 and top[2] != "select":
                parts.add((top[1], "#"))
            kept.append(character)
    if inside:
        parts.add("an open brace")
    return "".join(kept)
