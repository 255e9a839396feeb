"""What a list shows of a hypothesis's quality without running any feature."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fairseq_ext.lists.merging import PROPOSER_SCORE, PROPOSER_TOTAL
from fairseq_ext.lists.nbest import LOG_PROBABILITY, NBestList, tie_order
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.words import LETTERS, split_words

DECODER, PROPOSER = "decoder_", "proposer_"  # Whose scores a sign is from. Their scales differ.
_MOST_OTHERS, _ORDER = 32, 4
_SMALL_SCORE, _LOWEST_SCORE = 0.02, -1e4
_LENGTH_RATIOS = (-0.3, 0.0, 0.3)  # As logs. The risk may bend at each, as languages differ.


@dataclass
class Signs:
    """The signs of one list's hypotheses. A sign that the list cannot give is left out."""

    nbest: NBestList

    def of(self, index: int) -> dict[str, float]:
        """Return the signs of one hypothesis by name."""
        return self._confidence(index) | self._agreement(index) | self._beside_the_source(index)

    def _confidence(self, index: int) -> dict[str, float]:
        hypotheses = self.nbest.hypotheses
        if hypotheses[index].score is not None:
            whose, scores = DECODER, [each.score for each in hypotheses]
            totals = [each.features.get(LOG_PROBABILITY) for each in hypotheses]
        else:
            whose, scores = PROPOSER, [each.extra.get(PROPOSER_SCORE) for each in hypotheses]
            totals = [each.extra.get(PROPOSER_TOTAL) for each in hypotheses]
        found = {}
        if known := _filled(scores):
            found["score"] = _compressed(known[index])
            found["best_score"] = _compressed(max(known))
            found["mean_score"] = _compressed(fmean(known))
        if known := _filled(totals):
            found["total"] = _compressed(known[index])
            found["total_by_length"] = known[index] / (len(hypotheses[index].text) + 1)
        return {whose + name: value for name, value in found.items()}

    def _agreement(self, index: int) -> dict[str, float]:
        """Return the mean Dice overlap of a hypothesis's character n-grams with the others'."""
        own = _ngrams(self.nbest.hypotheses[index].text)
        others = [ngrams for place, ngrams in self._compared.items() if place != index]
        shares = [2 * len(own & other) / (len(own) + len(other)) for other in others]
        return {"agreement": fmean(shares)} if shares else {}

    def _beside_the_source(self, index: int) -> dict[str, float]:
        if self.nbest.source is None:
            return {}
        # Markup is copied, so it makes a text no harder.
        source, text = map(without_markup, (self.nbest.source, self.nbest.hypotheses[index].text))
        known, words = set(LETTERS.findall(source.casefold())), LETTERS.findall(text.casefold())
        ratio = math.log1p(len(text)) - math.log1p(len(source))
        return {
            "source_length": math.log1p(len(source)),
            "shortness": 1 / (1 + len(split_words(source))),
            "markup": 1 - (len(source) + 1) / (len(self.nbest.source) + 1),
            "capitals": sum(map(str.isupper, source)) / (len(source) + 1),
            "copied": sum(word in known for word in words) / (len(words) or 1),
            **{f"length_ratio_from_{bend:g}": abs(ratio - bend) for bend in _LENGTH_RATIOS},
        }

    @cached_property
    def _compared(self) -> dict[int, set[str]]:
        places = tie_order(self.nbest)[:_MOST_OTHERS]
        return {place: _ngrams(self.nbest.hypotheses[place].text) for place in places}


def _filled(scores: list[float | None]) -> list[float]:
    """Fill in each missing score with the worst known one, or return [] if none is known.

    A score is missing for a text that the model did not propose.
    """
    known = {i: max(s, _LOWEST_SCORE) for i, s in enumerate(scores) if isinstance(s, int | float)}
    worst = min(known.values(), default=None)
    return [] if worst is None else [known.get(index, worst) for index in range(len(scores))]


def _compressed(score: float) -> float:
    """Compress a score as a logarithm would, but for either sign and for 0."""
    return math.asinh(score / _SMALL_SCORE)


def _ngrams(text: str) -> set[str]:
    text = "".join(text.split())
    return {text[start : start + _ORDER] for start in range(max(1, len(text) - _ORDER + 1))}
