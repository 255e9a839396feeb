"""Long sources for a model that translates a sentence at a time: split them, and join the lists."""

import re
from collections.abc import Callable, Sequence

import sentencex

from fairseq_ext.lists.nbest import LOG_PROBABILITY, Hypothesis
from fairseq_ext.text.words import CHINESE_AND_JAPANESE

# Up to here a line is taken whole, since a split at an abbreviation would do more harm than good.
LONG_TOKENS = 64
_BREAKS = (re.compile(r"[,;:]\s+|[，；、]"), re.compile(r"\s+"), re.compile(r"(?s)."))
_ENDS_UNSPACED = re.compile(f"[{CHINESE_AND_JAPANESE}\uff01-\uff5e]$")

Count = Callable[[str], int]


def split_source(source: str, count_tokens: Count, limit: int) -> list[str]:
    """Pieces of at most `limit` tokens. Each ends in the white space that followed it."""
    pieces: list[str] = []
    for line in re.findall(r"\S[^\n]*\s*", source):
        is_long = count_tokens(line) > min(LONG_TOKENS, limit)
        for sentence in sentencex.segment("en", line) if is_long else [line]:
            if sentence.strip():
                pieces += _within(sentence, count_tokens, limit) if is_long else [sentence]
            else:
                pieces[-1] += sentence
    return pieces


def _within(text: str, count_tokens: Count, limit: int) -> list[str]:
    """Halve a sentence until its parts fit: at a comma, or else at a space, or else anywhere."""
    length = len(text.rstrip())
    if length < 2 or count_tokens(text) <= limit:
        return [text]
    for pattern in _BREAKS:
        ends = (match.end() for match in pattern.finditer(text))
        if ends_near_middle := [e for e in ends if length / 4 <= e <= 3 * length / 4]:
            break
    end = min(ends_near_middle, key=lambda end: abs(end - length / 2))
    parts = (part for part in (text[:end], text[end:]) if part.strip())
    return [piece for part in parts for piece in _within(part, count_tokens, limit)]


def join_lists(pieces: Sequence[str], lists: Sequence[list[Hypothesis]]) -> list[Hypothesis]:
    """The kth hypothesis joins the kth of each piece. Longer pieces count more in its score."""
    if len(lists) == 1:
        return lists[0]
    joined = []
    for rank in range(max(map(len, lists))):
        parts = [each[min(rank, len(each) - 1)] for each in lists]
        pairs = list(zip(pieces, parts, strict=True))
        text = "".join(part.text + _gap(piece, part.text) for piece, part in pairs).strip()
        score = sum(len(piece) * (part.score or 0.0) for piece, part in pairs)
        features = {LOG_PROBABILITY: sum(part.features[LOG_PROBABILITY] for part in parts)}
        extra = {key: value for part in parts for key, value in part.extra.items()}
        joined.append(Hypothesis(text, score / sum(map(len, pieces)), features, extra=extra))
    return joined


def _gap(piece: str, translation: str) -> str:
    """Line breaks are kept. Whether sentences have a space between them is the target's matter."""
    space = piece[len(piece.rstrip()) :]
    if "\n" in space:
        return space
    return "" if _ENDS_UNSPACED.search(translation) else " "
