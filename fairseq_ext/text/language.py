"""Which language a text is in."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

_CHARACTERS = 300
_CONFIDENT, _POSSIBLE = 0.7, 0.01
_SAMPLED_TEXTS, _CHARACTERS_OF_A_VOTE, _SHARE_OF_THE_VOTES = 300, 150, 0.9
_NO_LANGUAGE = re.compile(r"<[^<>]*>|\S*[/\\_@={%]\S*")  # Markup, addresses and identifiers.
# The identifier takes each of these for a close relative too often, or finds no language at all.
_CONFUSED = frozenset("no nb nn bs hr sr id ms wuu yue ary arz zxx".split())


@cache
def language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    # It computes in float32, and would convert its rows again for each text.
    identifier.nb_ptc = identifier.nb_ptc.astype(np.float32)
    return identifier


@lru_cache(maxsize=256)
def _likeliest(text: str) -> tuple[str, float]:
    return language_identifier().classify(text)


@lru_cache(maxsize=256)
def _ranked(text: str) -> list[tuple[str, float]]:
    return language_identifier().rank(text)[:3]


def language_of(text: str) -> str | None:
    """Return a text's language, or None where the text is too short or too mixed to tell."""
    language, confidence = _likeliest(text[:_CHARACTERS])
    return language if confidence >= _CONFIDENT else None


def likely_languages(text: str) -> tuple[str, ...]:
    """Return a text's language if that is clear, or else the likeliest few and English."""
    if language := language_of(text):
        return (language,)
    return (*(language for language, _ in _ranked(text[:_CHARACTERS])), "en")


def possible_languages(text: str) -> tuple[str, ...]:
    """Return a text's likely languages, and any other that it may be in.

    A short Russian text may be Belarusian, for example.
    """
    others = (language for language, share in _ranked(text[:_CHARACTERS]) if share >= _POSSIBLE)
    return tuple(dict.fromkeys([*likely_languages(text), *others]))


def language_code(code: str) -> str | None:
    """Return the two letters for a code such as `de` or `deu`, or None if it has none."""
    from babel import Locale
    from babel.core import get_global

    if len(code) != 2:
        code = get_global("language_aliases").get(code, "")
    return code if len(code) == 2 and code in Locale("en").languages else None


def prevailing_language(texts: Sequence[str], *, fewest_votes: int = 10) -> str:
    """Return the language that nearly all of a sample of the texts are in, or else nothing."""
    votes: Counter[str | None] = Counter()
    joined = ""
    for text in texts[:: math.ceil(len(texts) / _SAMPLED_TEXTS) or 1]:
        joined = f"{joined} {_NO_LANGUAGE.sub(' ', text[:_CHARACTERS])}"
        if len(joined) >= _CHARACTERS_OF_A_VOTE:  # Short texts vote together.
            votes[language_of(joined)] += 1
            joined = ""
    [(language, count)] = votes.most_common(1) or [(None, 0)]
    is_certain = count >= max(fewest_votes, _SHARE_OF_THE_VOTES * votes.total())
    return language if is_certain and language and language not in _CONFUSED else ""
