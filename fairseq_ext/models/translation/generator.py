"""N-best lists from a translation model, by our search if the engine runs it."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import torch

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.ensemble import EngineModel
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.engine.search.beam import beam_search
from fairseq_ext.engine.search.decoding import Decoding, Found, SpecialTokens
from fairseq_ext.engine.search.following import Example, FollowingDecoding
from fairseq_ext.engine.search.guide import Guide
from fairseq_ext.engine.search.sampling import sample
from fairseq_ext.engine.search.workers import count_workers
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import CUT_OFF, LOG_PROBABILITY, REPAIRED, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.search import Search, best_first
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.constraints import (
    SegmentConstraint,
    Spellings,
    efforts_for,
)
from fairseq_ext.models.translation.examples import ExampleReader
from fairseq_ext.models.translation.loading import load_for_scoring
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import TranslationReader
from fairseq_ext.text.masking.segment import Segment

logger = logging.getLogger(__name__)

# It gets the inputs with their segments, and for each the most tokens of an output and a seed.
Decode = Callable[[list[Ids], Sequence[Segment], list[int], Sequence[int]], list[list[Hypothesis]]]


class Generator:
    """Writes lists with a translation model. `workers` threads may call it at once."""

    def __init__(
        self, spec: ModelSpec, options: ScoringOptions, search: Search, sources: list[str]
    ) -> None:
        self.search = search
        self.reader, self.decode = _load(spec, options, search)
        is_ours = isinstance(self.decode, EngineDecoder)
        self.workers = count_workers(scoring_device(options)) if is_ours else 1
        self.hypotheses_on_a_cpu = 256 if is_ours else 128  # In a batch.
        for fault in self.reader.faults([(text, "") for text in sources[:200] or [""]]):
            logger.warning(f"{spec}: {fault}")

    def __call__(
        self, segments: Sequence[Segment], seeds: Sequence[int], stretch: int = 1
    ) -> list[list[Hypothesis]]:
        """Return a list for each segment, with the texts as the model wrote them."""
        inputs, _ = self.reader.encode([each.masked for each in segments], as_output=False)
        limits = [self.search.limit(len(row), stretch) for row in inputs]
        limits = [min(limit, self.reader.max_length - 1) for limit in limits]
        return self.decode(inputs, segments, limits, seeds)


def _load(
    spec: ModelSpec, options: ScoringOptions, search: Search
) -> tuple[TranslationReader, Decode]:
    loaded = load_for_scoring(spec, options)
    network, reader = loaded.network, loaded.reader
    if isinstance(network, TranslationNetwork):
        if network.engine is None:
            decode = partial(network.decode_stock, reader, search)
            return reader, lambda inputs, _, limits, seeds: decode(inputs, max(limits), seeds[0])
        network = network.engine
    network = network.on_kernels(even_in_fp32=True) or network
    return reader, EngineDecoder(network, reader, loaded.rules, search)


class EngineDecoder:
    """A `Decode` by our own search."""

    def __init__(
        self,
        network: EngineModel,
        reader: TranslationReader,
        rules: WritingRules,
        search: Search,
    ) -> None:
        self.network, self.reader, self.search, self.steer = network, reader, search, rules.steer()
        forced = rules.forced_token if reader.forced_id is None else reader.forced_id
        words = network.members[0].output.words
        banned = [token for token in rules.banned_tokens if 0 <= token < words]
        self.special = SpecialTokens(
            reader.start_id, reader.end_id, forced, banned, rules.ends_as_in_fairseq
        )
        self._examples = ExampleReader(network, reader)

    @torch.inference_mode()
    def __call__(
        self,
        inputs: list[Ids],
        segments: Sequence[Segment],
        limits: list[int],
        seeds: Sequence[int],
    ) -> list[list[Hypothesis]]:
        search = self.search
        if search.sampling:
            decoding = Decoding(self.network, inputs, self.special, self.steer)
            samples = sample(decoding, limits, search.beam, search.distribution, seeds)
            lists = [self._hypotheses(found, {}, math.inf) for found in samples]
        else:
            lists = self._beam_search(inputs, segments, limits)
        if not all(lists):
            cause = "the rules of its generation config leave no token to write"
            raise InputError(cause, "Ban fewer words or repetitions there", path=self.reader.name)
        return list(map(best_first, lists))

    def _beam_search(
        self, inputs: list[Ids], segments: Sequence[Segment], limits: list[int]
    ) -> list[list[Hypothesis]]:
        lists: list[list[Hypothesis]] = [[] for _ in inputs]
        efforts = [efforts_for(each) if self.reader.has_spellings else [None] for each in segments]
        waiting = list(range(len(inputs)))
        examples = self._examples.read(segments)
        while waiting:
            now = {index: efforts[index].pop(0) for index in waiting}
            constraints = [
                SegmentConstraint(segments[index], self._spellings, effort) if effort else None
                for index, effort in now.items()
            ]
            found = beam_search(
                self._decoding([inputs[i] for i in waiting], [examples[i] for i in waiting]),
                [limits[index] for index in waiting],
                self.search.beam,
                prune=self.search.prune,
                guide=Guide(constraints) if any(constraints) else None,
            )
            for (index, effort), own in zip(now.items(), found, strict=True):
                marks = REPAIRED if effort and effort.forces else {}
                forced_end = limits[index] if self.special.ends_as_in_fairseq else math.inf
                lists[index] = self._hypotheses(own, marks, forced_end)
            waiting = [index for index in waiting if efforts[index] and not lists[index]]
        return lists

    def _decoding(self, inputs: list[Ids], examples: list[list[Example]]) -> Decoding:
        if any(examples):
            return FollowingDecoding(self.network, inputs, self.special, self.steer, examples)
        return Decoding(self.network, inputs, self.special, self.steer)

    @cached_property
    def _spellings(self) -> Spellings:
        """The text of each token, decoded between two words since a space at an edge is dropped."""
        word = self.reader.plain_ids(["a"], as_output=True)[0]
        outputs = [(*word, token, *word) for token in range(self.reader.count_words)]
        edge, *texts = self.reader.to_texts([tuple(word), *outputs])
        return Spellings([text.removeprefix(edge).removesuffix(f" {edge}") for text in texts])

    def _hypotheses(
        self, found: list[Found], marks: Mapping[str, object], forced_end: float
    ) -> list[Hypothesis]:
        """Turn found tokens into hypotheses. An end at the length `forced_end` is a cut."""
        texts, hypotheses = self.reader.to_texts([each.tokens for each in found]), []
        for text, (tokens, total) in zip(texts, found, strict=True):
            mean = total / (len(tokens) - (self.special.forced is not None))
            is_whole = tokens[-1] == self.special.end and len(tokens) < forced_end
            extra = {**marks} if is_whole else {**marks, **CUT_OFF}
            hypotheses.append(Hypothesis(text.strip(), mean, {LOG_PROBABILITY: total}, extra=extra))
        return hypotheses
