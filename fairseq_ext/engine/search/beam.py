"""Beam search, which ranks finished hypotheses by their mean score for a token."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.engine.search.decoding import Decoding, Found
from fairseq_ext.engine.search.guide import Guide


class _Finished:
    """The best hypotheses of each source so far, the best first."""

    def __init__(self, sources: int, size: int) -> None:
        self.lists: list[list[Found]] = [[] for _ in range(sources)]
        self._means = np.full((sources, size), -np.inf)

    def add(self, source: int, mean: float, found: Found) -> None:
        means, own = self._means[source], self.lists[source]
        if (place := np.count_nonzero(means >= mean)) < len(means):
            means[place:] = [mean, *means[place:-1]]
            own[place:] = [found, *own[place : len(means) - 1]]

    def is_full(self, sources: np.ndarray) -> np.ndarray:
        return self._means[sources, -1] > -np.inf

    def count_ahead(self, sources: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Count, for each mean score, its source's finished hypotheses that are no worse."""
        return (self._means[sources] >= means[:, None]).sum(1)


def beam_search(
    decoding: Decoding,
    limits: Sequence[int],
    beam: int,
    *,
    prune: bool = True,
    guide: Guide | None = None,
) -> list[list[Found]]:
    """Search for up to `beam` hypotheses of each source, within its limit of tokens.

    A prefix is pruned if `beam` others, finished or not, have a higher mean. Without that, the
    search is transformers': a source keeps its whole beam until all of it is behind a full list.
    For fairseq's models it is fairseq's: the beam stays whole until the list is full.
    With a `guide`, a source has no hypothesis if none meets its constraint.
    """
    finished, longest = _Finished(len(limits), beam), np.array(limits)
    totals = np.zeros(len(limits))
    takes_the_first = np.full(len(limits), decoding.special.ends_as_in_fairseq)
    if guide:
        takes_the_first &= ~guide.is_constrained
    while len(prefixes := decoding.prefixes):
        length = prefixes.length + 1
        # One of a prefix's candidates may be its end, so one more is needed to fill the beam.
        are_last = length >= longest[prefixes.sources]
        if guide:
            candidates = guide.candidates(decoding, beam + 1, are_last)
        else:
            candidates = decoding.best(beam + 1, are_last=are_last)
        scores = (totals[:, None] + candidates.scores).ravel()
        parents = np.arange(len(prefixes)).repeat(candidates.tokens.shape[1])
        sources = prefixes.sources[parents]

        # Each source's candidates stay together, the best first.
        order = np.lexsort((-scores, sources))
        scores, parents, tokens = scores[order], parents[order], candidates.tokens.ravel()[order]
        log_probabilities = candidates.log_probabilities.ravel()[order]
        firsts = np.searchsorted(sources, sources)
        is_possible = scores > -np.inf
        ends = (tokens == decoding.special.end) | (length >= longest[sources])
        is_in_beam = np.arange(len(order)) - firsts < beam
        if guide:  # A prefix from beside the beam may end too.
            is_in_beam |= guide.is_constrained[sources]
        for i in np.flatnonzero(ends & is_in_beam & is_possible):
            if not (takes_the_first[sources[i]] and finished.is_full(sources[i])):
                found = decoding.found(parents[i], tokens[i], log_probabilities[i])
                finished.add(sources[i], scores[i] / length, found)

        goes_on = ~ends & is_possible
        before = np.cumsum(goes_on) - goes_on
        ranks = before - before[firsts]
        kept = np.flatnonzero(goes_on & (ranks < beam))
        ahead = finished.count_ahead(sources[kept], scores[kept] / length)
        if prune:
            stays = ranks[kept] + ahead < beam
        else:
            stays = np.isin(sources[kept], sources[kept][ahead < beam])
        kept = kept[
            np.where(takes_the_first[sources[kept]], ~finished.is_full(sources[kept]), stays)
        ]
        if guide:
            going = np.flatnonzero(goes_on)
            has_a_chance = finished.count_ahead(sources[going], scores[going] / length) < beam
            going = np.union1d(going[has_a_chance], kept)
            own = (order[going], sources[going], scores[going], np.isin(going, kept))
            kept = going[guide.choose(*own, room=beam)]
        totals = scores[kept]
        decoding.grow(parents[kept], tokens[kept], log_probabilities[kept])
    return guide.useful(finished.lists) if guide else finished.lists
