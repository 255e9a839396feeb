"""The memory's examples for a segment, as tokens that the search may follow."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from fairseq_ext.engine.batching import Ids, packed_batches
from fairseq_ext.engine.ensemble import EngineModel
from fairseq_ext.engine.search.following import Example
from fairseq_ext.engine.trees.log_probabilities import PairReader, text_trees
from fairseq_ext.text.masking.segment import Segment
from fairseq_ext.text.memory.wording import closeness, words_of

_MOST_EXAMPLES = 32  # For one segment.
_MOST_KEPT = 2**15

Pair = tuple[str, str]


class ExampleReader:
    """Turns the memory's matches for segments into `Example`s that the search can follow.

    Each example is scored once under its own source, and kept for later segments.
    """

    def __init__(self, network: EngineModel, reader: PairReader) -> None:
        self._network, self._reader = network, reader
        self._parts = lru_cache(maxsize=_MOST_KEPT)(self._as_the_model_reads)
        self._scored: dict[Pair, tuple[Ids, np.ndarray]] = {}

    def read(self, segments: Sequence[Segment]) -> list[list[Example]]:
        chosen = list(map(self._choose, segments))
        scored = self._scored if len(self._scored) < _MOST_KEPT else {}
        scored.update(self._score(sorted({p for own in chosen for p in own if p not in scored})))
        self._scored = scored
        lists = ([Example._make(scored[p] + facts) for p, facts in own.items()] for own in chosen)
        return [[each for each in own if each.tokens] for own in lists]

    def _choose(self, segment: Segment) -> dict[Pair, tuple[float, int, int]]:
        """Return the part of each example that is closest to the segment, and how it counts."""
        found: dict[Pair, tuple[float, int, int]] = {}
        words = words_of(segment.masked) if segment.examples else []
        for match in segment.examples[:_MOST_EXAMPLES]:
            parts = self._parts(match.source, match.translation)
            value, pair = max((closeness(words, own), pair) for pair, own in parts)
            found.setdefault(pair, (value, match.count, len(words)))
        return found

    def _as_the_model_reads(self, source: str, translation: str) -> list[tuple[Pair, list[str]]]:
        return [(p, words_of(p[0])) for p in self._reader.source(source).pairs(translation)]

    def _score(self, pairs: list[Pair]) -> dict[Pair, tuple[Ids, np.ndarray]]:
        """Return each output's scored tokens, and their log-probabilities."""
        if not pairs:
            return {}
        network, (read, _) = self._network, self._reader.read(pairs)
        trees = [text_trees([text], 0, source)[0] for source, text in read]
        batches = packed_batches(range(len(trees)), [t.size for t in trees], network.batch_tokens)
        found = [network.of_each_token(network.lay_out([trees[i] for i in b])) for b in batches]
        outputs = [ids[given:] for _, (ids, given) in read]
        rows = np.split(torch.cat(found).cpu().numpy(), np.cumsum(list(map(len, outputs)))[:-1])
        # The model alone decides where a text ends, or a shorter example would cut it off.
        scored = ((ids[:-1], row[:-1]) for ids, row in zip(outputs, rows, strict=True))
        return dict(zip(pairs, scored, strict=True))
