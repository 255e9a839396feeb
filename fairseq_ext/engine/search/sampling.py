"""Sampling. Samples that agree so far share their prefix, so it runs through the model once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.search.decoding import Decoding, Found
from fairseq_ext.engine.transfer import on_device

_FIRST_NUCLEUS = 64  # Sorting a whole vocabulary would take longer than the model does.


@dataclass(frozen=True)
class Distribution:
    """The settings that reshape the next token's distribution, applied in this order."""

    temperature: float = 1.0
    top_p: float = 1.0  # The likeliest tokens stay, until they hold this much of the probability.
    epsilon: float = 0.0  # Tokens that are less likely than this go, but never the likeliest.

    def weights(self, scores: Tensor) -> Tensor:
        """Return the weights to sample by, as [rows, words]. A row need not sum to 1."""
        temperature = min(max(self.temperature, 1e-30), 1e30)  # Within the range of float32.
        weights = (scores if temperature == 1 else scores / temperature).softmax(1)
        if self.top_p < 1:
            weights *= weights >= _least_in_nucleus(weights, self.top_p)
        if self.epsilon:
            least = self.epsilon * weights.sum(1, keepdim=True)
            weights *= weights >= least.minimum(weights.amax(1, keepdim=True))
        return weights


def _least_in_nucleus(probabilities: Tensor, mass: float, count: int = _FIRST_NUCLEUS) -> Tensor:
    """Return each row's lowest probability within the top-p nucleus, as [rows, 1].

    It looks at `count` tokens, and at more for the rows that need them.
    """
    words = probabilities.shape[1]
    likeliest = probabilities.topk(min(count, words)).values
    sizes = (likeliest.cumsum(1) < mass).sum(1, keepdim=True)
    least = likeliest.gather(1, sizes.clamp(max=likeliest.shape[1] - 1))
    if count < words and (is_wider := sizes[:, 0] == count).any():
        least[is_wider] = _least_in_nucleus(probabilities[is_wider], mass, 16 * count)
    return least


def sample(
    decoding: Decoding,
    limits: Sequence[int],
    count: int,
    distribution: Distribution,
    seeds: Sequence[int],
) -> list[list[Found]]:
    """Draw `count` samples for each source, which has its own limit of tokens and its own seed."""
    generators = [np.random.default_rng(seed % 2**64) for seed in seeds]
    lists: list[list[Found]] = [[] for _ in limits]
    # For each unfinished sample: the row of its prefix, and its number among its source's.
    rows, numbers = np.divmod(np.arange(len(limits) * count), count)
    draws, longest = np.zeros((len(limits), count), np.float32), np.array(limits)
    while len(prefixes := decoding.prefixes):
        for source in np.unique(prefixes.sources):
            draws[source] = 1 - generators[source].random(count, np.float32)  # None is 0.
        scores, log_probabilities = decoding.scores()
        cumulative = distribution.weights(scores).cumsum_(1)
        totals = cumulative[:, -1:]
        points = on_device(draws[prefixes.sources], scores.device) * totals
        drawn = torch.searchsorted(cumulative, points).clamp_(max=scores.shape[1] - 1)
        tokens = drawn.cpu().numpy()[rows, numbers]
        own = log_probabilities.gather(1, drawn).cpu().numpy()[rows, numbers]

        sources, is_possible = prefixes.sources[rows], (totals[:, 0] > 0).cpu().numpy()[rows]
        ends = (tokens == decoding.special.end) | (prefixes.length + 1 >= longest[sources])
        for i in np.flatnonzero(ends & is_possible):
            lists[sources[i]].append(decoding.found(rows[i], tokens[i], own[i]))
        kept = np.flatnonzero(~ends & is_possible)
        children = rows[kept] * scores.shape[1] + tokens[kept]
        _, firsts, new_rows = np.unique(children, return_index=True, return_inverse=True)
        distinct = kept[firsts]
        decoding.grow(rows[distinct], tokens[distinct], own[distinct])
        rows, numbers = new_rows, numbers[kept]
    return lists
