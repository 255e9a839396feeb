"""The sentences of a pair, which recur in new text more often than whole paragraphs do."""

from itertools import pairwise

from fairseq_ext.text.sentences import possible_ends

_FAIR_RATIO, _SLACK = 1.5, 15  # How far a sentence's length may be from its share, in characters.


def sentences_of(text: str) -> list[str]:
    """Return the text's sentences. It is not cut before a small letter or a digit."""
    ends = [end for end in possible_ends(text) if not (text[end].islower() or text[end].isdigit())]
    return [text[start:end].strip() for start, end in pairwise([0, *ends, len(text)])]


def sentence_pairs(source: str, translation: str) -> list[tuple[str, str]]:
    """Split a pair into pairs of sentences, or return nothing if that is not safe.

    Both sides must have several sentences, whose counts and lengths agree.
    """
    if len(sources := sentences_of(source)) < 2:
        return []
    if len(translations := sentences_of(translation)) != len(sources):
        return []
    pairs, scale = list(zip(sources, translations, strict=True)), len(translation) / len(source)
    ratios = ((len(b) + _SLACK) / (scale * len(a) + _SLACK) for a, b in pairs)
    return pairs if all(1 / _FAIR_RATIO <= ratio <= _FAIR_RATIO for ratio in ratios) else []
