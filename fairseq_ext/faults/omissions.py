"""A translation that lacks one of its source's sentences."""

from collections.abc import Sequence
from statistics import median

import regex

from fairseq_ext.text.markup import without_markup

_CLOSING = r"""["'“”‘’»«)\]」』）]{0,3}+"""
_ABBREVIATIONS = (
    "vs|etc|ca|bzw|approx|ул|вул|им|ім|тыс|тис|млн|млрд|руб|грн|долл|гг|пос|обл|проф|св|см|"
    "ul|im|tys|tis|mld|tzv|tzw|např|np|prof|sv|św"
)
# A stop after a digit, an initial or a short capitalized word is likelier to end an abbreviation.
_SURE_END = regex.compile(
    rf"(?:(?<=\p{{Ll}}{{2}}|[^\p{{Latin}}\p{{Cyrillic}}\W\d]|\d{{4}}|[)%]|\p{{Lu}}{{3}})(?<!\b\p{{Lu}}\p{{Ll}}{{1,3}}|\b(?:{_ABBREVIATIONS}))\.|[!?؟।])"
    rf"{_CLOSING}\s++(?=\W{{0,3}}[\p{{Lu}}\p{{Lo}}])|[。！？]{_CLOSING}(?=\s?\W?\w)"
)
_ANY_END = regex.compile(
    rf"[.!?؟।…;]{_CLOSING}\s++(?=\W{{0,3}}\w)|[。！？；…]{_CLOSING}(?=\s?[^\w。！？…]?\w)|\n\s*"
)
_IDEOGRAPH, _SYLLABLE = (
    regex.compile(r"\p{Han}"),
    regex.compile(r"[\p{Hangul}\p{Hiragana}\p{Katakana}]"),
)
_WITHOUT_STOPS = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
# Two sentences may have been joined. These are the lengths below which that is unlikely, as shares
# of the source's or of the other hypotheses'. Chinese joins sentences far more often.
_OF_THE_SOURCE, _OF_THE_SOURCE_IN_CHINESE, _OF_THE_SOURCE_AT_MOST = 1.2, 0.95, 1.4
_OF_THE_OTHERS, _OF_THE_OTHERS_WITH_MORE = 0.97, 0.85
# A dropped sentence takes its length with it, so those shares fall by this much of the shortest's.
_OF_THE_SHORTEST = 0.6


def dropped_sentences(texts: Sequence[str], source: str) -> list[bool]:
    """Return for each hypothesis whether it has dropped one of the source's sentences.

    Such a hypothesis has fewer sentences than the source, and is too short to have joined them.
    """
    source = without_markup(source)
    sentences = _SURE_END.split(source)
    wanted = len(sentences) - 1
    if not _ANY_END.search(source):
        return [False] * len(texts)
    left = 1 - _OF_THE_SHORTEST * min(map(_size, sentences)) / _size(source)
    plain = list(map(without_markup, texts))
    shapes = [(len(_ANY_END.findall(text)), _size(text)) for text in plain]
    fuller = {count: [size for own, size in shapes if own > count] for count in dict(shapes)}

    def is_short(text: str, count: int, size: float) -> bool:
        # One hypothesis in four must have more sentences, or those might be the ones at fault.
        if 4 * len(fuller[count]) >= len(texts):
            share = left * _OF_THE_OTHERS if count < wanted else _OF_THE_OTHERS_WITH_MORE
            return size < share * median(fuller[count]) and size < _OF_THE_SOURCE_AT_MOST * _size(
                source
            )
        share = _OF_THE_SOURCE_IN_CHINESE if _IDEOGRAPH.search(text) else _OF_THE_SOURCE
        return count < wanted and size < left * share * _size(source)

    return [
        not _WITHOUT_STOPS.search(t) and is_short(t, *shape)
        for t, shape in zip(plain, shapes, strict=True)
    ]


def _size(text: str) -> float:
    """Return a text's length in Latin letters. Ideographs and syllables count as several."""
    return len(text) + 2.2 * len(_IDEOGRAPH.findall(text)) + len(_SYLLABLE.findall(text))
