"""N-best lists from a translation model, by the fastest program that runs it correctly."""

import logging
from collections.abc import Callable
from functools import partial

import torch

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.linear import use_onednn
from fairseq_ext.engine.precision import float_device_and_dtype
from fairseq_ext.lists.nbest import CUT_OFF, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import stored_dtype
from fairseq_ext.models.translation.converted import load_converted
from fairseq_ext.models.translation.huggingface import EncoderDecoder, load_translator
from fairseq_ext.models.translation.long_inputs import join_lists, split_source
from fairseq_ext.models.translation.scoring import is_fairseq_checkpoint, load_fairseq_model
from fairseq_ext.models.translation.tokenizer import HfReader, TranslationReader

logger = logging.getLogger(__name__)

# It gets the inputs, the most tokens of an output and a seed, and gives a list for each input.
Decode = Callable[[list[Ids], int, int], list[list[Hypothesis]]]
_LONGEST_PIECE = 256  # In tokens. Few models were trained on longer sentences.


class Generator:
    def __init__(
        self, spec: ModelSpec, options: ScoringOptions, search: Search, sources: list[str]
    ) -> None:
        self.search = search
        self.reader, self.decode = _load(spec, options, search, len(sources))
        for fault in self.reader.faults([(text, "") for text in sources[:200] or [""]]):
            logger.warning(f"{spec}: {fault}")
        (prompt,), _ = self.reader.encode([""], as_output=False)
        # Half of the model's length leaves room for a translation that is longer than its source.
        self._limit = max(1, min(_LONGEST_PIECE, (self.reader.max_length - len(prompt)) // 2))

    def __call__(self, sources: list[str], seed: int) -> list[list[Hypothesis]]:
        split = [split_source(source, self._count_tokens, self._limit) for source in sources]
        texts = [piece.strip() for pieces in split for piece in pieces]
        inputs, _ = self.reader.encode(texts, as_output=False)
        lists: list[list[Hypothesis]] = []
        for start in range(0, len(inputs), len(sources)):
            batch = inputs[start : start + len(sources)]
            length = self.search.max_length or 2 * max(map(len, batch)) + 20
            lists += self.decode(batch, min(length, self.reader.max_length - 1), seed + start)
        found = iter(lists)
        return [join_lists(pieces, [next(found) for _ in pieces]) for pieces in split]

    def _count_tokens(self, text: str) -> int:
        return len(self.reader.plain_ids([text], as_output=False)[0])


def _load(
    spec: ModelSpec, options: ScoringOptions, search: Search, source_count: int
) -> tuple[TranslationReader, Decode]:
    if is_fairseq_checkpoint(spec):
        model = load_fairseq_model(spec, options)
        return model, partial(model.decode, search)
    network, reader = load_translator(spec, torch.device("cpu"), torch.float32)
    if converted := load_converted(spec, network, reader, options, search, source_count):
        return reader, converted
    # A forced end would hide that a hypothesis was cut off.
    network.model.generation_config.forced_eos_token_id = None
    use_onednn(network.to(*float_device_and_dtype(options, partial(stored_dtype, str(spec)))))
    return reader, partial(_decode_with_transformers, network, reader, search)


def _decode_with_transformers(
    network: EncoderDecoder,
    reader: HfReader,
    search: Search,
    inputs: list[Ids],
    length: int,
    seed: int,
) -> list[list[Hypothesis]]:
    tokenizer, end = reader.tokenizer, reader.tokenizer.eos_token_id
    ids, is_token = padded_with_mask(inputs, tokenizer.pad_token_id, network.device)
    settings = {"max_new_tokens": length, "decoder_start_token_id": reader.start_id}
    if reader.forced_id is not None:
        settings["forced_bos_token_id"] = reader.forced_id
    rows = search.run(network.model, ids, is_token, seed, **settings)
    outputs = [
        tuple(row[: row.index(end) + 1] if end in row else row) for row in rows[:, 1:].tolist()
    ]
    texts = [(inputs[i // search.beam], reader.as_text(row)) for i, row in enumerate(outputs)]
    decoded = tokenizer.batch_decode(outputs, skip_special_tokens=True)
    hypotheses = [
        Hypothesis(text.strip(), extra={} if row[-1] == end else dict(CUT_OFF))
        for text, row in zip(decoded, outputs, strict=True)
    ]
    return search.ranked(network, hypotheses, texts)
