"""A search that follows examples from a translation memory, and leaves them where it must.

Each token of an example adds some probability to that token: more if its source is close, and if
the prefix has just written the tokens before it (Zhang et al., 2018). It adds less if the model
finds it less likely here than it did in the example. So the search keeps a translator's choices,
however unlikely they are, but not the words for what the new source lacks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.ensemble import EngineModel
from fairseq_ext.engine.search.decoding import Candidates, Decoding, SpecialTokens, Steer

# docs/memory.md has the formula, and how these were chosen.
_BASE, _FOR_A_RUN, _FOR_LENGTH = -1.5, 1.7, -1.25
_CLOSE_FOR_LENGTH, _CLOSE_FOR_TIMES = 1.8, 0.75
_FOR_EACH_RUN = _FOR_A_RUN * np.log1p(np.arange(17, dtype=np.float32))


class Example(NamedTuple):
    """A past translation, with its tokens' log-probabilities given its own source."""

    tokens: Ids
    log_probabilities: np.ndarray
    closeness: float
    times: int  # How often the memory holds it.
    words: int  # Of the new source. In a long one, a closeness is less likely to be chance.

    @property
    def log_weight(self) -> float:
        length, times = math.log(max(self.words, 1)), math.log(self.times)
        if_equal = _CLOSE_FOR_LENGTH * length + _CLOSE_FOR_TIMES * times
        return _BASE + _FOR_LENGTH * length + self.closeness * if_equal


class _Table:
    """Each source's examples, end to end in a row that is padded to the longest."""

    def __init__(self, examples: Sequence[Sequence[Example]]) -> None:
        shape = len(examples), max(1, *(sum(len(e.tokens) for e in own) for own in examples))
        self.tokens, self.starts = np.full(shape, -1, np.int32), np.zeros(shape, bool)
        self.before = np.zeros(shape, np.float32)
        self.log_weights = np.full(shape, -np.inf, np.float32)
        for row, own in enumerate(examples):
            end = 0
            for each in own:
                self.starts[row, end] = True
                span = row, slice(end, end := end + len(each.tokens))
                self.tokens[span], self.before[span] = each.tokens, each.log_probabilities
                self.log_weights[span] = each.log_weight
        distinct = [np.unique(row, return_inverse=True) for row in self.tokens]
        self.places = np.stack([places for _, places in distinct])  # Of each token among `words`.
        self.words = np.full((len(examples), self.places.max() + 1), -1)
        for row, (words, _) in zip(self.words, distinct, strict=True):
            row[: len(words)] = words


class FollowingDecoding(Decoding):
    """A `Decoding` whose log-probabilities mix the model's with those of the memory's examples."""

    def __init__(
        self,
        model: EngineModel,
        sources: Sequence[Ids],
        special: SpecialTokens,
        steer: Steer | None,
        examples: Sequence[Sequence[Example]],
    ) -> None:
        self._table = _Table(examples)
        # [rows, examples' tokens]: how many before each are the prefix's last. A start counts too.
        self._runs = self._table.starts.astype(np.int8)
        super().__init__(model, sources, special, steer)
        self._runs = self._table.starts.astype(np.int8)  # A forced token is in no example.

    def grow(self, parents: np.ndarray, tokens: np.ndarray, log_probabilities: np.ndarray) -> None:
        sources = self.prefixes.sources[parents]
        longer = np.minimum(self._runs[parents] + 1, len(_FOR_EACH_RUN) - 1)
        self._runs = np.roll(longer * (self._table.tokens[sources] == tokens[:, None]), 1, axis=1)
        self._runs[self._table.starts[sources]] = 0
        super().grow(parents, tokens, log_probabilities)

    def _candidates(self, count: int, also: np.ndarray) -> Candidates:
        words = self._table.words[self.prefixes.sources]
        found = super()._candidates(count, np.concatenate([words, also], axis=1))
        end = found.tokens.shape[1] - also.shape[1]
        first = end - words.shape[1]
        of_words = self._added(found.log_probabilities[:, first:end])
        others = np.delete(found.tokens, np.s_[first:end], axis=1)
        of_others = ((others[:, :, None] == words[:, None]) * of_words[:, None]).sum(2)
        added = np.concatenate([of_others[:, :first], of_words, of_others[:, first:]], axis=1)
        with np.errstate(divide="ignore"):
            mixed = np.logaddexp(found.log_probabilities, np.log(added))
        mixed -= np.log1p(of_words.sum(1, keepdims=True))
        found = Candidates(found.tokens, found.scores + (mixed - found.log_probabilities), mixed)
        free = Candidates(*(part[:, :end] for part in found)).without_repeats(words)
        best = np.argsort(-free.scores, axis=1, kind="stable")[:, :count]
        chosen = (np.take_along_axis(part, best, 1) for part in free)
        return Candidates(*(np.hstack([a, b[:, end:]]) for a, b in zip(chosen, found, strict=True)))

    def _added(self, log_probabilities: np.ndarray) -> np.ndarray:
        """Return the probability that the examples add to each of their words, as [rows, words]."""
        table, sources = self._table, self.prefixes.sources
        rows, width = log_probabilities.shape
        places = table.places[sources] + width * np.arange(rows)[:, None]
        falls = np.minimum(log_probabilities.ravel()[places] - table.before[sources], 0)
        logs = table.log_weights[sources] + _FOR_EACH_RUN[self._runs] + falls
        sums = np.bincount(places.ravel(), np.exp(logs).ravel(), rows * width)
        return sums.reshape(rows, width).astype(np.float32)
