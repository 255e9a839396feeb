"""Where a text's sentences end."""

from collections.abc import Callable

import regex
import sentencex

from fairseq_ext.text.language import likely_languages

_CLOSING = r"""["'“”‘’»«)\]」』）]*+"""
# A stop and the space after it. Chinese and Japanese have no such space.
_END = regex.compile(
    rf"(?<![\p{{STerm}}…])(?:(?:[\p{{STerm}}…]++|(?<=\p{{Greek}});){_CLOSING}\s++(?![,;:»”)?!])"
    rf"|[。！？]++{_CLOSING}\s*+)(?=\S)"
)
_LAST_WORD = regex.compile(r"\w*$")
# These are frequent enough to pass for words, and sentencex lacks them.
_ABBREVIATIONS = {"incl", "excl", "inkl", "approx", "esp", "resp", "dept", "max", "min", "misc"}
_LONGEST_ABBREVIATION, _LONGEST_TITLE = 6, 2


def possible_ends(text: str) -> list[int]:
    """Return where each sentence but the first might begin, also after an abbreviation."""
    return [found.end() for found in _END.finditer(text)]


def sure_ends(
    text: str, language: Callable[[], str | None], is_word: Callable[[str], bool]
) -> list[int]:
    """Return where each sentence but the first begins, by the rules of the text's language.

    No list has every abbreviation, so a stop after a short word counts only if `is_word` knows it.
    """
    ends = [
        found.end()
        for found in _END.finditer(text)
        if not text[found.end()].islower()
        and (found[0].rstrip() != "." or not _may_abbreviate(text, found, is_word))
    ]
    if not ends:
        return []
    # A text that is too short to tell is cut only where all of its likely languages agree.
    for each in [known] if (known := language()) else likely_languages(text):
        bounds = sentencex.get_sentence_boundaries(each, text)
        by_rules = {bound["start_index"] + len(bound["text"].rstrip()) for bound in bounds}
        ends = [end for end in ends if end - _spaces_before(text, end) in by_rules]
    return ends


def _may_abbreviate(text: str, stop: regex.Match[str], is_word: Callable[[str], bool]) -> bool:
    before = text[max(0, stop.start() - _LONGEST_ABBREVIATION - 1) : stop.start()]
    word = _LAST_WORD.findall(before)[0]
    if not word or len(word) > _LONGEST_ABBREVIATION:
        return False
    if word.isdigit():
        return len(word) <= _LONGEST_TITLE  # It may be an ordinal.
    is_title = len(word) <= _LONGEST_TITLE and not word.islower()
    is_known = is_title or word.lower() in _ABBREVIATIONS
    return is_known or text[stop.end()].isdigit() or not is_word(word)


def _spaces_before(text: str, end: int) -> int:
    start = end
    while text[start - 1].isspace():
        start -= 1
    return end - start
