"""What is in a set of lists, how much a reranker could gain, and whether the files line up."""

import logging
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.rerank.metrics.base import Metric
from fairseq_ext.rerank.metrics.from_file import TARGET_COLUMN
from fairseq_ext.rerank.oracle import OracleCurve
from fairseq_ext.rerank.words import split_words

logger = logging.getLogger(__name__)

_MAX_SHIFT = 3
_SHIFTS = range(-_MAX_SHIFT, _MAX_SHIFT + 1)
# Neighbours can resemble each other. A shift counts only what it gains in overlap beyond a margin
# on each line, and a run of lines must add up to the evidence.
_SHIFT_MARGIN, _SHIFT_EVIDENCE = 0.1, 1.0
_RELATED_MARGIN = 0.04
_FEWEST_LISTS = 10


@dataclass
class Inspection:
    """Counts, and with references the oracle's score by list size and any sign of a slip."""

    metric: str | None = None
    lists: int = 0
    hypotheses: int = 0
    smallest_list: int = 0
    largest_list: int = 0
    empty_lists: int = 0
    duplicates: int = 0
    empty_hypotheses: int = 0
    scored_lists: int = 0
    unsorted_lists: int = 0
    columns: list[str] = field(default_factory=list)
    oracle_curve: dict[int, float] = field(default_factory=dict)
    length_ratio: float | None = None
    misalignment: list[str] = field(default_factory=list)


def count_and_compare(lists: Iterable[NBestList], metric: Metric | None) -> Inspection:
    """Without a metric, only what needs no references."""
    result = Inspection(metric.name if metric else None)
    sizes: Counter[int] = Counter()
    columns: dict[str, float] = {}
    curve = None if metric is None else OracleCurve(metric)
    checks: list[_AlignmentCheck] = []
    words = reference_words = 0.0
    for nbest in lists:
        texts = nbest.texts
        sizes[len(texts)] += 1
        result.duplicates += len(texts) - len(set(texts))
        result.empty_hypotheses += sum(not text.strip() for text in texts)
        result.scored_lists += any(h.score is not None for h in nbest.hypotheses)
        result.unsorted_lists += nbest.decoder_pick != 0
        for hypothesis in nbest.hypotheses:
            columns |= hypothesis.features
        if curve is not None and metric is not None:
            curve.add(nbest, metric.choice_statistics(nbest))
        if nbest.references:
            best = texts[nbest.decoder_pick] if texts else ""
            words += len(split_words(best))
            reference_words += np.mean([len(split_words(text)) for text in nbest.references])
            checks += [_AlignmentCheck() for _ in nbest.references[len(checks) :]]
            for check, reference in zip(checks, nbest.references, strict=False):
                check.add(best, reference)
    result.lists, result.empty_lists = sizes.total(), sizes[0]
    result.hypotheses = sum(size * count for size, count in sizes.items())
    result.smallest_list, result.largest_list = min(sizes), max(sizes)
    result.columns = [column for column in columns if column != TARGET_COLUMN]
    result.oracle_curve = {} if curve is None else curve.scores()
    result.length_ratio = float(words / reference_words) if reference_words else None
    for number, check in enumerate(checks, 1):
        if problem := check.problem():
            name = f"Reference file {number} looks" if len(checks) > 1 else "The references look"
            result.misalignment.append(f"{name} misaligned: {problem}.")
    return result


def warn_of_unsplit_references(lists: Iterable[NBestList]) -> None:
    text = " ".join(reference for nbest in islice(lists, 20) for reference in nbest.references)
    if len(split_words(text)) > 3 * len(text.split()):
        logger.warning(
            "The references have few spaces between their words, so BLEU and TER will mean "
            "little. Give --metric-tokenize zh, ja-mecab or char."
        )


class _AlignmentCheck:
    """A translation should resemble its own reference more than those on nearby lines."""

    def __init__(self) -> None:
        self._recent: deque[tuple[set[str], set[str]]] = deque(maxlen=_MAX_SHIFT + 1)
        self._overlaps: list[list[float]] = []  # [lists, shifts]

    def add(self, translation: str, reference: str) -> None:
        own = _trigrams(translation), _trigrams(reference)
        self._recent.appendleft(own)
        self._overlaps.append([np.nan] * len(_SHIFTS))
        for back, earlier in enumerate(self._recent):
            self._overlaps[-1][_MAX_SHIFT - back] = _overlap(own[0], earlier[1])
            self._overlaps[-1 - back][_MAX_SHIFT + back] = _overlap(earlier[0], own[1])

    def problem(self) -> str | None:
        overlaps = np.array(self._overlaps)
        own = overlaps[:, _MAX_SHIFT]
        advantages = np.nan_to_num(overlaps - own[:, None]).T - _SHIFT_MARGIN
        runs = [_best_run(advantage) for advantage in advantages]
        (evidence, start), shift = max(zip(runs, _SHIFTS, strict=True))
        if evidence > _SHIFT_EVIDENCE:
            return (
                f"from about line {start + 1}, translations fit the reference {abs(shift)} "
                f"{'line' if abs(shift) == 1 else 'lines'} further {'down' if shift > 0 else 'up'}"
            )
        others = np.delete(overlaps, _MAX_SHIFT, axis=1)
        if len(own) >= _FEWEST_LISTS and own.mean() - np.nanmean(others) < _RELATED_MARGIN:
            return "translations fit them no better than they fit the references on nearby lines"
        return None


def _trigrams(text: str) -> set[str]:
    text = text.casefold()
    return {text[start : start + 3] for start in range(len(text) - 2)}


def _overlap(first: set[str], second: set[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second) or 1)


def _best_run(values: np.ndarray) -> tuple[float, int]:
    """The largest sum of consecutive values, and where it starts."""
    totals = np.concatenate([[0.0], values.cumsum()])
    gains = totals - np.minimum.accumulate(totals)
    end = int(gains.argmax())
    return float(gains[end]), int(totals[: end + 1].argmin())
