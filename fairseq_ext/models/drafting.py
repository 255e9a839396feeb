"""Translating a batch of sources, with a second try where the first lost a sentence or a term."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol

from fairseq_ext.engine.trees.log_probabilities import PairReader
from fairseq_ext.lists.nbest import Hypothesis
from fairseq_ext.models.assembling import assemble, unmasked
from fairseq_ext.text.masking.segment import Request, Segment
from fairseq_ext.text.masking.source import ModelSource
from fairseq_ext.text.sentences import possible_ends

_LEAST_LOSS = 0.08  # Of a translation's length. Two wordings of the same text differ by less.


class Generator(Protocol):
    """A family's way to write. `workers` threads may call it at once."""

    workers: int
    hypotheses_on_a_cpu: int  # In a batch.

    @property
    def reader(self) -> PairReader: ...

    def __call__(self, segments: Sequence[Segment], seeds: Sequence[int]) -> list[list[Hypothesis]]:
        """Return a list for each segment, with the texts as the model wrote them."""


@dataclass(frozen=True)
class Drafting:
    generate: Generator
    segments_at_once: int
    are_samples: bool

    def translate(self, requests: list[Request], seeds: list[int]) -> list[list[Hypothesis]]:
        """A text that seems to have lost a sentence is translated again, cut at every stop."""
        sources = list(map(self._read, requests))
        lists, finer = self._of_sources(sources, seeds), {}
        for index, request in enumerate(requests):
            if len(possible_ends(lists[index][0].text)) < len(possible_ends(request.text)):
                source = self._read(request, at_any_stop=True)
                if len(source.segments) > len(sources[index].segments):
                    finer[index] = source
        again = self._of_sources(list(finer.values()), [seeds[index] for index in finer])
        for (index, source), own in zip(finer.items(), again, strict=True):
            shortest = min(len(segment.text) for segment in source.segments) / len(source.text)
            if len(lists[index][0].text) < len(own[0].text) * (1 - max(shortest / 2, _LEAST_LOSS)):
                lists[index] = own
        return lists

    def _read(self, request: Request, *, at_any_stop: bool = False) -> ModelSource:
        source = self.generate.reader.source(request.text, at_any_stop=at_any_stop)
        source.demand(request.terms)
        source.show(request.examples)
        return source

    def _of_sources(self, sources: list[ModelSource], seeds: list[int]) -> list[list[Hypothesis]]:
        pairs = zip(seeds, sources, strict=True)
        own_seeds = [hash((seed, n)) for seed, each in pairs for n in range(len(each.segments))]
        found = iter(self._of_segments([s for each in sources for s in each.segments], own_seeds))
        return [
            assemble(
                source, list(islice(found, len(source.segments))), are_samples=self.are_samples
            )
            for source in sources
        ]

    def _of_segments(self, segments: list[Segment], seeds: list[int]) -> list[list[Hypothesis]]:
        """A model that finds no place for a term gets to read it in the source."""
        lists = self._search(segments, seeds)
        missed = [
            each.count_missed_terms(own[0].text) for each, own in zip(segments, lists, strict=True)
        ]
        mixed = {i: each.with_terms_translated() for i, each in enumerate(segments) if missed[i]}
        again = self._search(list(mixed.values()), [seeds[index] for index in mixed])
        for (index, segment), own in zip(mixed.items(), again, strict=True):
            if segment.count_missed_terms(own[0].text) < missed[index]:
                lists[index] = own
        return lists

    def _search(self, segments: list[Segment], seeds: list[int]) -> list[list[Hypothesis]]:
        """The hypotheses that meet the most terms come first."""
        size = self.segments_at_once
        batches = (slice(first, first + size) for first in range(0, len(segments), size))
        lists = chain.from_iterable(self.generate(segments[b], seeds[b]) for b in batches)
        return [
            sorted(
                (unmasked(segment, each) for each in own),
                key=lambda h: segment.count_missed_terms(h.text),
            )
            for segment, own in zip(segments, lists, strict=True)
        ]
