"""Whether two codes, such as `pt_BR`, `zh-Hant` or `sr@latin`, name the same written language."""

import re

from fairseq_ext.text.language import language_code

_SCRIPTS = {"latin": "Latn", "cyrillic": "Cyrl"}  # As gettext writes them, after an `@`.
_ALIASES = {"no": "nb"}


def differ(first: str, second: str) -> bool:
    """Whether two language codes are both given, and differ in language or script.

    A difference of region alone does not count.
    """
    return bool(first and second) and _written_form(first) != _written_form(second)


def differ_in_region(first: str, second: str) -> bool:
    """Whether two language codes both name a region, and not the same one."""
    regions = [
        re.search(r"[-_]([A-Z]{2}|\d{3})(?![A-Z])", code.upper()) for code in (first, second)
    ]
    return len({each[1] for each in regions if each}) > 1


def base_language(code: str) -> str:
    language = _parts(code)[0].lower()
    return _ALIASES.get(language) or language_code(language) or language


def _written_form(code: str) -> tuple[str, str]:
    from babel.core import get_global

    language, others = base_language(code), _parts(code)[1:]
    for part in others:
        if part in _SCRIPTS or (len(part) == 4 and part.isalpha() and part != "euro"):
            return language, _SCRIPTS.get(part, part.title())
    likely = get_global("likely_subtags")
    locale = likely.get("_".join([language, *map(str.upper, others[:1])])) or likely.get(language)
    return language, locale.split("_")[1] if locale else ""


def _parts(code: str) -> list[str]:
    return re.split(r"[-_@.]", code)
