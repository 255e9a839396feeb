"""What a translation memory's examples say of each n-gram of a hypothesis.

Stored models depend on these facts, so a change needs a new format version.
"""

from bisect import bisect
from collections import Counter
from functools import cache, partial
from itertools import chain, product
from operator import itemgetter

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
        steps: dict[Ngram, int] = {}  # That of the closest example which has it.
        counts: Counter[Ngram] = Counter()
        of_closest: list[tuple[Ngram, int]] = []
        held = []
        for matches in examples.values():
            for place, match in enumerate(matches):
                step, ngrams = bisect(_STEPS, match.closeness), set(ngrams_of(match.translation))
                held.append((step, ngrams))
                if not place:
                    short = (each for each in ngrams if len(each) <= 2)
                    of_closest += [(each, step) for each in sorted(short)]
        for step, ngrams in sorted(held, key=itemgetter(0)):
            counts.update(ngrams)
            steps |= dict.fromkeys(ngrams, step)
        self._if_lacking = [
            (ngram, FACTS["lacks", len(ngram), step, min(counts[ngram], _MANY)])
            for ngram, step in of_closest
        ]
        self._attested = cache(partial(_attested, steps, counts))  # Hypotheses share most n-grams.

    def facts(self, text: str) -> list[int]:
        """Return the number of each fact about a hypothesis."""
        ngrams = ngrams_of(text)
        held = set(ngrams)
        lacking = [fact for ngram, fact in self._if_lacking if ngram not in held]
        return [FACTS["end",], *chain.from_iterable(map(self._attested, ngrams)), *lacking]


def _attested(steps: dict[Ngram, int], counts: Counter[Ngram], ngram: Ngram) -> tuple[int, int]:
    order, count = len(ngram), min(counts.get(ngram, 0), _MANY)
    return FACTS["closest", order, steps.get(ngram, -1)], FACTS["count", order, count]
