"""A source's list of hypotheses, from what a model wrote for each of its segments."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from fairseq_ext.lists.nbest import LOG_PROBABILITY, REPAIRED, Hypothesis
from fairseq_ext.models.search import best_first
from fairseq_ext.text.markup import breaks_markup, repair
from fairseq_ext.text.masking.alphabet import UNKNOWN
from fairseq_ext.text.masking.segment import Segment
from fairseq_ext.text.masking.source import ModelSource

# In nats for a token. It outweighs any score, so that sound parts are joined first.
_COST_OF_A_FAULT = 1000.0


def assemble(
    source: ModelSource, lists: list[list[Hypothesis]], *, are_samples: bool
) -> list[Hypothesis]:
    """Join the segments' hypotheses into whole translations, the best first.

    A translation whose markup had to be repaired is marked.
    """
    if not lists:
        return [Hypothesis(source.text, 0.0, {LOG_PROBABILITY: 0.0})]
    choices = zip(*lists, strict=False) if are_samples else _best_choices(lists, source.segments)
    return best_first([_joined(source, parts) for parts in choices])


def unmasked(segment: Segment, written: Hypothesis) -> Hypothesis:
    """Return what a model wrote for a segment as the user gets it."""
    whole = segment.with_every_mask(written.text)
    extra = written.extra if whole == written.text else written.extra | REPAIRED
    return replace(written, text=segment.unmask(whole).strip(), extra=extra)


def _best_choices(lists: list[list[Hypothesis]], segments: list[Segment]) -> list[list[Hypothesis]]:
    """Return the best ways to take one hypothesis of each list, as many as the longest has."""
    if len(lists) == 1:
        return [[each] for each in lists[0]]
    count = max(map(len, lists))
    costs = [[_cost(each, s) for each in own] for own, s in zip(lists, segments, strict=True)]
    firsts = [own.index(min(own)) for own in costs]
    # A choice is its further cost, and the few lists in which it does not take the best.
    best: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())]
    for number, own in enumerate(costs):
        steps = [(cost - min(own), rank) for rank, cost in enumerate(own) if rank != firsts[number]]
        others = (
            (a + b, (*taken, (number, rank))) for (a, taken), (b, rank) in product(best, steps)
        )
        best = heapq.nsmallest(count, [*best, *others])
    return [
        [own[dict(taken).get(number, firsts[number])] for number, own in enumerate(lists)]
        for _, taken in best
    ]


def _cost(hypothesis: Hypothesis, segment: Segment) -> float:
    faults = bool(hypothesis.extra) + (UNKNOWN in hypothesis.text)
    faults += segment.count_missed_terms(hypothesis.text)
    return len(segment.text) * (_COST_OF_A_FAULT * faults - (hypothesis.score or 0.0))


def _joined(source: ModelSource, parts: Sequence[Hypothesis]) -> Hypothesis:
    """Join a hypothesis of each segment into a translation, whose score weighs them by length."""
    texts = [part.text for part in parts]
    extra = {key: value for part in parts for key, value in part.extra.items()}
    if breaks_markup(text := source.join(texts), source.text):
        text, extra = _repaired(source, texts), extra | REPAIRED
    if len(parts) == 1:
        return replace(parts[0], text=text, extra=extra)
    sizes = [len(segment.text) for segment in source.segments]
    score = sum(size * (part.score or 0.0) for size, part in zip(sizes, parts, strict=True))
    features = {LOG_PROBABILITY: sum(part.features[LOG_PROBABILITY] for part in parts)}
    return Hypothesis(text, score / sum(sizes), features, extra=extra)


def _repaired(source: ModelSource, texts: list[str]) -> str:
    """Join the segments' texts, and repair their markup.

    Each segment is repaired first, so that a mark stays in its sentence. Some faults need the whole
    text.
    """
    pairs = zip(texts, source.segments, strict=True)
    whole = source.join([repair(text, segment.text).strip() for text, segment in pairs])
    core = source.text.strip()
    return source.text.replace(core, repair(whole.strip(), core), 1)
