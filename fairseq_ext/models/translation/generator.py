"""N-best lists from a Hugging Face encoder-decoder."""

import logging

import torch

from fairseq_ext.engine.batching import padded_with_mask
from fairseq_ext.engine.tokens import warn_of_cuts
from fairseq_ext.lists.nbest import Hypothesis
from fairseq_ext.models.search import Found, Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.huggingface import load_translator

logger = logging.getLogger(__name__)


class Generator:
    def __init__(
        self, spec: ModelSpec, device: torch.device, dtype: torch.dtype, sources: list[str]
    ) -> None:
        self.network, self.reader = load_translator(spec, device, dtype)
        for fault in self.reader.faults([(text, "") for text in sources[:200] or [""]]):
            logger.warning(f"{spec}: {fault}")

    def __call__(self, sources: list[str], search: Search, seed: int) -> Found:
        reader, tokenizer = self.reader, self.reader.tokenizer
        inputs, cut = reader.encode(sources, as_output=False)
        warn_of_cuts(reader.name, cut)
        ids, is_token = padded_with_mask(inputs, tokenizer.pad_token_id, self.network.device)
        limit = min((search.max_length or 2 * ids.shape[1] + 20) + 1, reader.max_length)
        settings = {"max_length": limit, "decoder_start_token_id": reader.start_id}
        if reader.forced_id is not None:
            settings["forced_bos_token_id"] = reader.forced_id
        rows = search.run(self.network.model, ids, is_token, seed, max_new_tokens=None, **settings)

        end, outputs = tokenizer.eos_token_id, rows[:, 1:].tolist()
        outputs = [tuple(row[: row.index(end) + 1] if end in row else row) for row in outputs]
        texts = [(inputs[i // search.beam], reader.as_text(row)) for i, row in enumerate(outputs)]
        decoded = tokenizer.batch_decode(outputs, skip_special_tokens=True)
        lists = search.ranked(self.network, [Hypothesis(text.strip()) for text in decoded], texts)
        return lists, sum(len(row) >= limit - 1 for row in outputs)
