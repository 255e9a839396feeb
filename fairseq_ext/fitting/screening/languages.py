"""Pairs whose languages are exchanged, and references that are untranslated or in a third one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from fairseq_ext.fitting.screening.stretches import Pair, Stretch, find_stretches
from fairseq_ext.text.language import language_identifier, language_of

SWAPPED = "source and reference are swapped"
UNTRANSLATED = "the references are not translated"
FOREIGN = "the references are in another language"
_COST_OF_A_CHANGE = 6.0
# One pair can prove a swap, since both its sides testify. The other flaws need a stretch.
_MOST_FOR_A_SWAP, _MOST_FOR_A_REFERENCE, _MOST_AGAINST = 16.0, 3.0, 16.0
_FOR_A_COPIED_WORD = 0.2  # Names, keys and commands are rightly copied, so it takes many in a row.
_DOUBT = 2.0  # The best of a hundred other languages often leads by this much on a short text.
_VOTERS, _LEAST_SHARE, _MOST_CHARACTERS, _PROSE_WORDS = 300, 0.1, 120, 4
_TIE = 0.5  # Of one split's vote.
# Markup, addresses and identifiers are in no language.
_NO_LANGUAGE = regex.compile(r"<[^<>]*>|(?<!\S)[!-~]*[/\\_@={%][!-~]*")
_SMALL_WORD = regex.compile(r"(?<!\S)[\p{Ll}\p{Lo}][\p{L}\p{M}]+")


@dataclass(frozen=True)
class Languages:
    """The languages of DATA. `accepted` are all that the validation references often have."""

    source: str
    target: str
    accepted: list[str]

    @classmethod
    def of(cls, *splits: Sequence[Pair]) -> "Languages | None":
        """Return the two languages of the first split that clearly has two, or else None.

        All splits vote on which one is the source, and that first one breaks a tie.
        """
        shares = list(map(_directions, splits))
        for own in shares:
            source, target = max(own, key=own.__getitem__, default=("", ""))
            if source == target or own[source, target] + own.get((target, source), 0) < 0.5:
                continue
            lead = sum(s.get((source, target), 0) - s.get((target, source), 0) for s in shares)
            if lead < -_TIE:
                source, target = target, source
            usual = {language for (_, language), share in own.items() if share >= _LEAST_SHARE}
            return cls(source, target, sorted(usual - {source} | {target}))
        return None

    def find_flaws(self, pairs: Sequence[Pair]) -> list[Stretch]:
        evidence = np.array([self._evidence(pair) for pair in pairs]).reshape(-1, 3)
        return find_stretches(pairs, evidence, [SWAPPED, UNTRANSLATED, FOREIGN], _COST_OF_A_CHANGE)

    def _evidence(self, pair: Pair) -> tuple[float, float, float]:
        """Return the log odds that the pair is swapped, untranslated and foreign."""
        source, reference = _prose(pair.source), _prose(pair.reference)
        if not any(map(str.isalpha, reference)):
            return 0, 0, 0
        ranked = language_identifier().rank(reference)
        chances = dict(ranked)
        target = max(chances[language] for language in self.accepted)
        as_source = _log_odds(chances[self.source], target)
        if source == reference:
            if len(_SMALL_WORD.findall(reference)) >= _PROSE_WORDS:
                return 0, _bounded(as_source), 0
            return 0, _FOR_A_COPIED_WORD * min(len(reference.split()), _PROSE_WORDS), 0
        leader = ranked[0][0]
        if leader not in self.accepted and language_of(_prose(pair.translation)) == leader:
            return (-_MOST_AGAINST,) * 3  # The decoder wrote this language too, so it is meant.
        third = next(p for language, p in ranked if language not in (self.source, *self.accepted))
        foreign = _log_odds(third, max(target, chances[self.source])) - _DOUBT
        swapped = as_source
        if as_source > 0:  # Only then is the source worth the time.
            other = dict(language_identifier().rank(source))
            swapped = min(as_source, _log_odds(other[self.target], other[self.source]))
        untranslated = min(as_source, as_source - swapped) - _DOUBT
        return _bounded(2 * swapped, _MOST_FOR_A_SWAP), _bounded(untranslated), _bounded(foreign)


def _directions(pairs: Sequence[Pair]) -> dict[tuple[str, str], float]:
    """Return each pair of languages with its share of those sampled lines that are clear."""
    counts: Counter[tuple[str, str]] = Counter()
    source = reference = ""
    for pair in pairs[:: math.ceil(len(pairs) / _VOTERS) or 1]:
        source, reference = (
            f"{source} {_prose(pair.source)}",
            f"{reference} {_prose(pair.reference)}",
        )
        if len(source + reference) >= _MOST_CHARACTERS:  # Short lines vote together.
            if (first := language_of(source)) and (second := language_of(reference)):
                counts[first, second] += 1
            source = reference = ""
    # A split with few clear lines has less of a say.
    return {direction: count / max(counts.total(), 3) for direction, count in counts.items()}


def _prose(text: str) -> str:
    return " ".join(_NO_LANGUAGE.sub(" ", text[: 4 * _MOST_CHARACTERS]).split())[:_MOST_CHARACTERS]


def _log_odds(first: float, second: float) -> float:
    return math.log((first + 1e-30) / (second + 1e-30))


def _bounded(odds: float, most: float = _MOST_FOR_A_REFERENCE) -> float:
    return max(-_MOST_AGAINST, min(odds, most))
