"""Beam search, which ranks finished hypotheses by their mean score for a token."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.engine.search.decoding import Decoding, Found


class _Finished:
    """The best hypotheses of each source so far, the best first."""

    def __init__(self, sources: int, size: int) -> None:
        self.lists: list[list[tuple[float, Found]]] = [[] for _ in range(sources)]
        self.to_beat = np.full(sources, -np.inf)  # The worst mean in a full list.
        self._size = size

    def add(self, source: int, mean: float, found: Found) -> None:
        own = self.lists[source]
        own.append((mean, found))
        own.sort(key=lambda pair: -pair[0])
        del own[self._size :]
        if len(own) == self._size:
            self.to_beat[source] = own[-1][0]


def beam_search(decoding: Decoding, limits: Sequence[int], beam: int) -> list[list[Found]]:
    """Up to `beam` hypotheses for each source, which has a limit on their count of tokens.

    As in transformers, a source is done when its list is full and its best prefix, were it to end
    at no cost, would not enter the list.
    """
    finished, longest = _Finished(len(limits), beam), np.array(limits)
    totals = np.zeros(len(limits))
    while len(prefixes := decoding.prefixes):
        length = prefixes.length + 1
        # One of a prefix's candidates may be its end, so one more is needed to fill the beam.
        candidates = decoding.best(beam + 1)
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
        for i in np.flatnonzero(ends & is_in_beam & is_possible):
            found = decoding.found(parents[i], tokens[i], log_probabilities[i])
            finished.add(sources[i], scores[i] / length, found)

        goes_on = ~ends & is_possible
        before = np.cumsum(goes_on) - goes_on
        goes_on &= before - before[firsts] < beam
        may_win = goes_on & (scores / length > finished.to_beat[sources])
        is_open = np.bincount(sources[may_win], minlength=len(limits)) > 0
        kept = np.flatnonzero(goes_on & is_open[sources])
        totals = scores[kept]
        decoding.grow(parents[kept], tokens[kept], log_probabilities[kept])
    return [[found for _, found in own] for own in finished.lists]
