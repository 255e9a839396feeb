"""What a translation memory's examples say of each n-gram of a hypothesis.

Stored models depend on these facts, so a change needs a new format version.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from itertools import chain, product

from fairseq_ext.text.memory.pairs import Examples
from fairseq_ext.text.memory.wording import LONGEST_NGRAM, Ngram, ngrams_of

_STEPS = (0.15, 0.3, 0.5, 0.7, 0.85, 1.0)  # Of closeness.
_MANY = 3  # Examples.

_ORDERS, _COUNTS = range(1, LONGEST_NGRAM + 1), range(_MANY + 1)
_ALL_STEPS = range(-1, len(_STEPS) + 1)
_KINDS = (
    product(["end"]),
    product(["closest"], _ORDERS, _ALL_STEPS),
    product(["count"], _ORDERS, _COUNTS),
    product(["lacks"], (1, 2), _ALL_STEPS, _COUNTS),
)
FACTS = {fact: number for number, fact in enumerate(chain(*_KINDS))}


class Support:
    """Says how well the memory's examples for one list support a hypothesis's n-grams.

    A fact names no word, so what is learned holds for any pairs.
    """

    def __init__(self, examples: Examples) -> None:
        self._steps: dict[Ngram, int] = {}  # That of the closest example which has it.
        self._counts: Counter[Ngram] = Counter()
        self._of_closest: list[tuple[Ngram, int]] = []
        for matches in examples.values():
            for place, match in enumerate(matches):
                step, ngrams = bisect(_STEPS, match.closeness), set(ngrams_of(match.translation))
                self._counts.update(ngrams)
                self._steps |= {each: max(step, self._steps.get(each, 0)) for each in ngrams}
                if not place:
                    self._of_closest += [(each, step) for each in sorted(ngrams) if len(each) <= 2]

    def facts(self, text: str) -> list[int]:
        """Return the number of each fact about a hypothesis."""
        return [FACTS[fact] for fact in self._facts(text)]

    def _facts(self, text: str) -> Iterator[tuple[str | int, ...]]:
        """Yield how well a text's n-grams are attested, and what it lacks of the closest match."""
        yield ("end",)
        ngrams = ngrams_of(text)
        for ngram in ngrams:
            yield "closest", len(ngram), self._steps.get(ngram, -1)
            yield "count", len(ngram), min(self._counts[ngram], _MANY)
        held = set(ngrams)
        for ngram, step in self._of_closest:
            if ngram not in held:
                yield "lacks", len(ngram), step, min(self._counts[ngram], _MANY)
