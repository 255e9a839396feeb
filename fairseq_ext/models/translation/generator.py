"""N-best lists from a translation model, by our search if the engine runs it."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.encoder_decoder import PackedTranslator
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.engine.search.beam import beam_search
from fairseq_ext.engine.search.decoding import Decoding, Found, SpecialTokens
from fairseq_ext.engine.search.sampling import sample
from fairseq_ext.engine.search.workers import count_workers
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import CUT_OFF, LOG_PROBABILITY, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.search import Search, best_first
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.loading import (
    is_fairseq_checkpoint,
    load_fairseq_model,
    load_for_scoring,
)
from fairseq_ext.models.translation.long_inputs import join_lists, split_source
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import HfReader, PlainReader, TranslationReader

if TYPE_CHECKING:
    from fairseq_ext.models.translation.huggingface import EncoderDecoder

logger = logging.getLogger(__name__)

# It gets the inputs, and for each the most tokens of an output and a seed. It gives their lists.
Decode = Callable[[list[Ids], list[int], list[int]], list[list[Hypothesis]]]
_LONGEST_PIECE = 256  # In tokens. Few models were trained on longer sentences.
_tokenizing = threading.Lock()  # A tokenizer with language codes changes itself in each call.


class Generator:
    """`workers` threads may call it at once."""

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
        (prompt,), _ = self.reader.encode([""], as_output=False)
        # Half of the model's length leaves room for a translation that is longer than its source.
        self._limit = max(1, min(_LONGEST_PIECE, (self.reader.max_length - len(prompt)) // 2))

    def __call__(self, sources: list[str], seeds: Sequence[int]) -> list[list[Hypothesis]]:
        with _tokenizing:
            split = [split_source(source, self._count_tokens, self._limit) for source in sources]
            texts = [piece.strip() for pieces in split for piece in pieces]
            inputs, _ = self.reader.encode(texts, as_output=False)
        limits = [self.search.max_length or 2 * len(row) + 20 for row in inputs]
        limits = [min(limit, self.reader.max_length - 1) for limit in limits]
        pairs = zip(seeds, split, strict=True)
        own_seeds = [hash((seed, n)) for seed, pieces in pairs for n in range(len(pieces))]
        lists: list[list[Hypothesis]] = []
        for start in range(0, len(inputs), len(sources)):
            batch = slice(start, start + len(sources))
            lists += self.decode(inputs[batch], limits[batch], own_seeds[batch])
        found = iter(lists)
        return [join_lists(pieces, [next(found) for _ in pieces]) for pieces in split]

    def _count_tokens(self, text: str) -> int:
        return len(self.reader.plain_ids([text], as_output=False)[0])


def _load(
    spec: ModelSpec, options: ScoringOptions, search: Search
) -> tuple[TranslationReader, Decode]:
    if is_fairseq_checkpoint(spec):
        model = load_fairseq_model(spec, options)
        return model, lambda ids, limits, seeds: model.decode(search, ids, max(limits), seeds[0])
    loaded = load_for_scoring(spec, options)
    network, reader = loaded.network, loaded.reader
    if not isinstance(network, PackedTranslator):
        assert isinstance(reader, HfReader)
        if network.engine is None:
            return reader, partial(_decode_with_transformers, network, reader, search)
        network = network.engine
    network = network.on_kernels(even_in_fp32=True) or network
    return reader, EngineDecoder(network, reader, loaded.rules, search)


class EngineDecoder:
    """A `Decode` by our own search."""

    def __init__(
        self,
        network: PackedTranslator,
        reader: HfReader | PlainReader,
        rules: WritingRules,
        search: Search,
    ) -> None:
        self.network, self.reader, self.search, self.steer = network, reader, search, rules.steer()
        forced = rules.forced_token if reader.forced_id is None else reader.forced_id
        banned = [token for token in rules.banned_tokens if 0 <= token < network.output.words]
        self.special = SpecialTokens(reader.start_id, reader.end_id, forced, banned)

    @torch.inference_mode()
    def __call__(
        self, inputs: list[Ids], limits: list[int], seeds: list[int]
    ) -> list[list[Hypothesis]]:
        search, decoding = self.search, Decoding(self.network, inputs, self.special, self.steer)
        if search.sampling:
            lists = sample(decoding, limits, search.beam, search.distribution, seeds)
        else:
            lists = beam_search(decoding, limits, search.beam, prune=search.prune)
        if not all(lists):
            cause = "the rules of its generation config leave no token to write"
            raise InputError(cause, "Ban fewer words or repetitions there", path=self.reader.name)
        with _tokenizing:
            return [best_first(self._hypotheses(found)) for found in lists]

    def _hypotheses(self, found: list[Found]) -> list[Hypothesis]:
        texts, hypotheses = self.reader.to_texts([each.tokens for each in found]), []
        for text, (tokens, total) in zip(texts, found, strict=True):
            mean = total / (len(tokens) - (self.special.forced is not None))
            extra = {} if tokens[-1] == self.special.end else dict(CUT_OFF)
            hypotheses.append(Hypothesis(text.strip(), mean, {LOG_PROBABILITY: total}, extra=extra))
        return hypotheses


def _decode_with_transformers(
    network: "EncoderDecoder",
    reader: HfReader,
    search: Search,
    inputs: list[Ids],
    limits: list[int],
    seeds: list[int],
) -> list[list[Hypothesis]]:
    end = reader.end_id
    ids, is_token = padded_with_mask(inputs, reader.tokenizer.pad_token_id, network.device)
    settings = {"max_new_tokens": max(limits), "decoder_start_token_id": reader.start_id}
    if reader.forced_id is not None:
        settings["forced_bos_token_id"] = reader.forced_id
    # A forced end would hide that a hypothesis was cut off.
    network.model.generation_config.forced_eos_token_id = None
    rows = search.run(network.model, ids, is_token, seeds[0], **settings)
    outputs = [
        tuple(row[: row.index(end) + 1] if end in row else row) for row in rows[:, 1:].tolist()
    ]
    texts = [(inputs[i // search.beam], reader.as_text(row)) for i, row in enumerate(outputs)]
    hypotheses = [
        Hypothesis(text.strip(), extra={} if row[-1] == end else dict(CUT_OFF))
        for text, row in zip(reader.to_texts(outputs), outputs, strict=True)
    ]
    return search.ranked(network, hypotheses, texts)
