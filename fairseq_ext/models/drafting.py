"""Translating a batch of sources, with a second try where the first lost a sentence or a term."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol

from fairseq_ext.engine.trees.log_probabilities import PairReader
from fairseq_ext.faults.loops import is_loop
from fairseq_ext.lists.nbest import Hypothesis, is_unfinished
from fairseq_ext.models.assembling import assemble, unmasked
from fairseq_ext.models.search import Search
from fairseq_ext.text.masking.segment import Request, Segment
from fairseq_ext.text.masking.source import ModelSource
from fairseq_ext.text.sentences import possible_ends

_LEAST_LOSS = 0.08  # Of a translation's length. Two wordings of the same text differ by less.
# A vocabulary may spend several times as many tokens on the target's script as on the source's.
_STRETCHES = (4, 16)
_LONGEST_SOUND = 1.5  # A translation's characters, for a byte of its source.


class Generator(Protocol):
    """What a family of models provides to translate segments. `workers` threads may share it."""

    workers: int
    hypotheses_on_a_cpu: int  # In a batch.

    @property
    def reader(self) -> PairReader: ...

    def __call__(
        self, segments: Sequence[Segment], seeds: Sequence[int], stretch: int
    ) -> list[list[Hypothesis]]:
        """Return a list for each segment, with the texts as the model wrote them.

        `stretch` multiplies the usual limit on their tokens.
        """


@dataclass(frozen=True)
class Drafting:
    generate: Generator
    segments_at_once: int
    search: Search

    def translate(self, requests: list[Request], seeds: list[int]) -> list[list[Hypothesis]]:
        """Return a list of translations for each request.

        A text that seems to have lost a sentence is translated again, cut at every stop.
        """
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
                source, list(islice(found, len(source.segments))), are_samples=self.search.sampling
            )
            for source in sources
        ]

    def _of_segments(self, segments: list[Segment], seeds: list[int]) -> list[list[Hypothesis]]:
        """Translate segments, and try again for those whose best hypothesis misses a term.

        On the second try, the model reads the term's translation in the source.
        """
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
        """Return each segment's unmasked hypotheses, those that meet the most terms first."""
        size = self.segments_at_once
        batches = (slice(first, first + size) for first in range(0, len(segments), size))
        lists = chain.from_iterable(self._with_room(segments[b], seeds[b]) for b in batches)
        return [
            sorted(
                (unmasked(segment, each) for each in own),
                key=lambda h: segment.count_missed_terms(h.text),
            )
            for segment, own in zip(segments, lists, strict=True)
        ]

    def _with_room(self, segments: list[Segment], seeds: list[int]) -> list[list[Hypothesis]]:
        """Generate lists, again with a higher limit where a sound text was cut short."""
        lists = self.generate(segments, seeds, 1)
        for stretch in () if self.search.max_length else _STRETCHES:
            cut = [i for i, own in enumerate(lists) if _lacked_room(own, segments[i].masked)]
            if cut:
                again = self.generate([segments[i] for i in cut], [seeds[i] for i in cut], stretch)
                for index, own in zip(cut, again, strict=True):
                    lists[index] = own
        return lists


def _lacked_room(hypotheses: list[Hypothesis], source: str) -> bool:
    """Whether the length limit cut off a hypothesis that is not too long, empty or a loop."""
    longest = _LONGEST_SOUND * len(source.encode())
    texts = (each.text for each in hypotheses if is_unfinished(each))
    return any(0 < len(text) < longest and not is_loop(text, source) for text in texts)
