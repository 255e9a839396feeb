"""Which language a text is in."""

from functools import cache, lru_cache
from typing import Any

_CHARACTERS = 300
_CONFIDENT, _POSSIBLE = 0.7, 0.01


@cache
def language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@lru_cache(maxsize=256)
def _ranked(text: str) -> list[tuple[str, float]]:
    return language_identifier().rank(text)[:3]


def language_of(text: str) -> str | None:
    """None where the text is too short or too mixed to tell."""
    language, confidence = _ranked(text[:_CHARACTERS])[0]
    return language if confidence >= _CONFIDENT else None


def likely_languages(text: str) -> tuple[str, ...]:
    """The one that it is in, or else the likeliest few and English."""
    if language := language_of(text):
        return (language,)
    return (*(language for language, _ in _ranked(text[:_CHARACTERS])), "en")


def possible_languages(text: str) -> tuple[str, ...]:
    """The likely ones, and any other that it may be in, as short Russian may be Belarusian."""
    others = (language for language, share in _ranked(text[:_CHARACTERS]) if share >= _POSSIBLE)
    return tuple(dict.fromkeys([*likely_languages(text), *others]))


def language_code(code: str) -> str | None:
    """Return the two letters for a code such as `de` or `deu`, or None if it has none."""
    from babel import Locale
    from babel.core import get_global

    if len(code) != 2:
        code = get_global("language_aliases").get(code, "")
    return code if len(code) == 2 and code in Locale("en").languages else None
