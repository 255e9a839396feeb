"""What a translation must carry over unchanged: placeholders, tags, URLs, addresses and handles."""

import re
from collections import Counter
from functools import lru_cache

_PRINTF = re.compile(
    r"%%|%\([\w.-]+\)[-+#0]*\d*(?:\.\d+)?[sdifrx]"
    # In `5%ige` and `20%of`, the sign is a percent sign.
    r"|(?<!\d)%(?:(?P<place>[1-9]\d?)\$)?(?P<kind>[-+#0]*\d*(?:\.\d+)?(?:ll?|z)?[sdifuxg@])(?![a-z])"
)
_NUMBERED = re.compile(r"(?<![\d%])%[1-9](?![\d$.,]\w|\d)")  # Qt's, and Turkish percentages.
_TEMPLATE = re.compile(r"\{\{[^{}]{1,200}\}\}")
_SIMPLE = re.compile(r"[$%]?\{ *[\w.\[\]-]* *(?:[!:][^{}\s]{1,30}|, *\w+ *(?:,[^{}]{0,50})?)?\}")
_CHOICE = re.compile(r"\{\s*(\w+)\s*,\s*(\w+)\s*,\s*(?:offset:\s*\d+\s*)?(?==?[\w-]+\s*\{)")
_BRANCH = re.compile(r"\s*(=?[\w-]+)\s*\{")
_PLURALS = re.compile(r"zero|one|two|few|many|other|=\d+")
_ATTRIBUTE = re.compile(r"""([\w:.-]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s"'<>]+))?""")
_TAG = re.compile(r"<(/?)(\w[\w:.-]{0,50})(\s[^<>]{0,2000}?)?(/?)>")
_VOID_TAGS = {"br", "hr", "img", "input", "wbr"}
_TRANSLATED_ATTRIBUTES = {"alt", "title", "placeholder", "aria-label", "label"}
_ADDRESS = re.compile(
    r"(?:https?://|\bwww\.)[\w#$%&*+,./:;=?@~-]*[\w/]"
    r"|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}|(?<!@)@[A-Za-z_]\w*",
    re.ASCII,
)
_SIGNS = re.compile(r"[%{<@]|://|www\.")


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
            named.add((int(found["place"] or position), found["kind"]))
        elif found[0] != "%%":
            named.add(found[0])
    return Counter([*named, *tags, *(found for found in braces if found == "{}")]), nests


def _tags(text: str) -> tuple[list[object], bool]:
    """A lone word in angle brackets, such as `<Enter>`, is text."""
    found = _TAG.findall(text)
    closed = {name for closes, name, _, _ in found if closes}
    tags: list[object] = []
    open_tags: list[str] = []
    nests = True
    for closes, name, attributes, is_empty in found:
        if not (name in closed or name.lower() in _VOID_TAGS or is_empty or "=" in attributes):
            continue
        kept = sorted(
            (key, "" if key in _TRANSLATED_ATTRIBUTES else value.strip("\"'"))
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
