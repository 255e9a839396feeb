"""Text in capitals, which a model has rarely seen and translates badly."""

import regex

from fairseq_ext.text.masking.alphabet import Alphabet

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*+(?:['’]\p{L}++)*+")
_LONGER_THAN_AN_ACRONYM = regex.compile(r"\p{Lu}{4}|(?:\p{Lu}{2}\W++){2}\p{Lu}{2}")


def is_in_capitals(text: str) -> bool:
    return text.isupper() and bool(_LONGER_THAN_AN_ACRONYM.search(text))


def folded(text: str, alphabet: Alphabet, *, is_start: bool, is_target: bool = False) -> str:
    """Give each word the case in which it has the fewest tokens, which is its usual one.

    `is_start` says that the text begins a sentence.
    """

    def usual(found: regex.Match[str]) -> str:
        word = found[0]
        cases = [word.lower(), word.capitalize(), word]
        if is_start and not any(map(str.isalnum, text[: found.start()][-20:])):
            del cases[0]
        if not (is_target or any(map(alphabet.reads, cases))):
            return word  # Its stand-in must bring it back in capitals.
        cases = cases if is_target else list(filter(alphabet.reads, cases))
        return min(cases, key=lambda case: alphabet.count_tokens(case, is_target=is_target))

    return _WORD.sub(usual, text)
