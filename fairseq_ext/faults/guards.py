"""Every test for a fault, by name. Each gives 0 for a sound hypothesis, and otherwise more."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_ext.faults import chatter
from fairseq_ext.faults.copies import likely_copies
from fairseq_ext.faults.gross import is_empty
from fairseq_ext.faults.loops import repetition
from fairseq_ext.faults.numbers import changed_numbers
from fairseq_ext.faults.omissions import dropped_sentences
from fairseq_ext.faults.scripts import with_foreign_script
from fairseq_ext.text.markup import breaks_markup

_FAIR_LENGTH_RATIO = 1.6
_SLACK = 15  # Added to both lengths, because short sentences vary more.
_SIZES: list[Callable[[str], int]] = [
    len,
    lambda text: len(text.encode()),
    lambda text: 2 * len(text.encode()) - len(text),
]

Guard = Callable[[Sequence[str], str], Sequence[float]]  # It gets a list's texts and their source.


def _length_excess(text: str, source: str) -> float:
    # Scripts differ in how much a character says, so any length between these measures is fair.
    logs = [math.log((size(text) + _SLACK) / (size(source) + _SLACK)) for size in _SIZES]
    distance = max(min(logs), -max(logs), 0.0)
    return max(0.0, distance - math.log(_FAIR_LENGTH_RATIO))


@dataclass(frozen=True)
class EachAlone:
    """A guard whose test needs no other text of the list."""

    test: Callable[[str, str], float]

    def __call__(self, texts: Sequence[str], source: str) -> Sequence[float]:
        return [self.test(text, source) for text in texts]


GUARDS: dict[str, Guard] = {
    "copy": likely_copies,
    "empty": EachAlone(is_empty),
    "repetition": EachAlone(repetition),
    "numbers": EachAlone(changed_numbers),
    "length_ratio": EachAlone(_length_excess),
    "preamble": EachAlone(chatter.has_preamble),
    "note": EachAlone(chatter.has_note),
    "thinking": EachAlone(chatter.has_thinking),
    "refusal": EachAlone(chatter.is_refusal),
    "language": chatter.in_wrong_language,
    "markup": EachAlone(breaks_markup),
    "script": with_foreign_script,
    "omission": dropped_sentences,
}


def run_guards(
    texts: Sequence[str], source: str, language: str | None = None
) -> dict[str, Sequence[float]]:
    """Return each guard's values for a list's texts. `language` is the right one, if known."""
    found = {name: guard(texts, source) for name, guard in GUARDS.items()}
    if language:
        found["language"] = chatter.in_wrong_language(texts, source, language)
    return found
