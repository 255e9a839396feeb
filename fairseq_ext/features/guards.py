"""Cheap tests for the gross faults that models reward. Each is 0 if passed, negative if not."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fairseq_ext.errors import check_known
from fairseq_ext.faults import chatter
from fairseq_ext.faults.copies import likely_copies
from fairseq_ext.faults.gross import is_empty
from fairseq_ext.features.base import ScoringFeature
from fairseq_ext.features.options import option
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.lists.words import split_words

_FAIR_LENGTH_RATIO = 1.5
_SLACK = 10  # Added to both lengths, because short sentences vary more.
_NUMBER = re.compile(r"\d+(?:[ \u00a0\u202f'](?=\d{3}\b)\d+|[.,:]\d+)*")


def _repetition(text: str, source: str) -> float:
    return max(0.0, _repeated_share(text) - _repeated_share(source))


@lru_cache(maxsize=8)
def _repeated_share(text: str) -> float:
    words = split_words(text.casefold())
    pairs = list(zip(words, words[1:], strict=False))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0


def _changed_numbers(text: str, source: str) -> int:
    found, wanted = _numbers(text), _numbers(source)
    return 0 if found == wanted else (found - wanted).total() + (wanted - found).total()


@lru_cache(maxsize=8)
def _numbers(text: str) -> Counter[tuple[int, ...]]:
    """Digits only, since 1,000.5 is 1.000,5 in German and ١٠٠٠,٥ in Arabic."""
    return Counter(
        tuple(unicodedata.decimal(character) for character in number if character.isdecimal())
        for number in _NUMBER.findall(text)
    )


def _length_excess(text: str, source: str) -> float:
    # Characters make Chinese look short and bytes make Hindi look long; believe the kinder one.
    in_characters = (len(text) + _SLACK) / (len(source) + _SLACK)
    in_bytes = (len(text.encode()) + _SLACK) / (len(source.encode()) + _SLACK)
    distance = min(abs(math.log(in_characters)), abs(math.log(in_bytes)))
    return max(0.0, distance - math.log(_FAIR_LENGTH_RATIO))


GUARDS = {
    "empty": is_empty,
    "repetition": _repetition,
    "numbers": _changed_numbers,
    "length_ratio": _length_excess,
    "preamble": chatter.has_preamble,
    "note": chatter.has_note,
    "thinking": chatter.has_thinking,
    "refusal": chatter.is_refusal,
}


@dataclass(frozen=True)
class Guards(ScoringFeature):
    value_name, is_penalty, needs_source = "", True, True
    help = (
        "penalties for copies, loops, an LLM's chatter, the wrong language and other gross faults"
    )

    language: str | None = option("the right one's code (default: the commonest in each list)")

    def columns(self, name: str) -> list[str]:
        return [f"{name}_{part}" for part in ("copy", *GUARDS, "language")]

    def load(self, scoring: ScoringOptions) -> Scorer:
        if self.language:
            check_known("language", self.language, sorted(chatter.language_identifier().labels))
        return self

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        """[hypotheses, parts] for each list."""
        return [0.0 - self._faults(nbest.texts, nbest.source or "") for nbest in lists]

    def _faults(self, texts: list[str], source: str) -> np.ndarray:
        wrong = chatter.in_wrong_language(texts, source, self.language or None)
        columns = [[fault(text, source) for text in texts] for fault in GUARDS.values()]
        return np.array([likely_copies(texts, source), *columns, wrong], dtype=float).T
