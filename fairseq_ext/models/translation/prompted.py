"""Translations from a causal LM, which reads each source in a prompt."""

from functools import cached_property

import torch

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.onednn_layers import use_onednn
from fairseq_ext.engine.trees.log_probabilities import sum_log_probabilities
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import FINISH_REASON, Hypothesis
from fairseq_ext.models.lm.chat import as_chat, stock_tokenizer
from fairseq_ext.models.lm.stored import open_lm
from fairseq_ext.models.translation.search import Search, run_search, scored_lists


class PromptedLm:
    """Without a chat template, a model writes on and on. So then a line break ends a translation,
    unless the sources have line breaks themselves."""

    def __init__(
        self,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        *,
        prompt: str | None,
        is_chat: bool,
        has_line_breaks: bool,
    ) -> None:
        self.name, self.device = name, device
        self.network = open_lm(name).load(dtype).to(device)
        if prompt is None:
            raise InputError(
                "a causal LM learns from its prompt what to do",
                "Give --prompt 'Translate into German: {source}', and perhaps --chat-template",
                path=name,
            )
        use_onednn(self.network)
        self.tokenizer = stock_tokenizer(self.network.files)
        prompt = prompt.replace("\\n", "\n").replace("{text}", "{source}")
        prompt = prompt if "{source}" in prompt else prompt + "{source}"
        # The space before the first word is the model's to write, as part of that word.
        self.prompt = (as_chat(name, self.tokenizer, prompt) if is_chat else prompt).rstrip(" ")
        self.stops_at_line_break = not (is_chat or has_line_breaks)

    @cached_property
    def _ends(self) -> set[int]:
        own = self.network.model.generation_config.eos_token_id
        ends = {self.network.tokenizer.end, *([own] if isinstance(own, int) else own or ())}
        if self.stops_at_line_break:
            pieces = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
            ends.update(index for index, piece in enumerate(pieces) if "\n" in piece)
        return ends

    def generate(
        self, sources: list[str], search: Search, seed: int
    ) -> tuple[list[list[Hypothesis]], int]:
        """As `search.generate`. A hypothesis that ran into the length limit is marked."""
        tokenizer = self.network.tokenizer
        filled = [(self.prompt.replace("{source}", source), "") for source in sources]
        prompts = [ids for ids, _ in tokenizer.encode(filled)]
        ids, is_token = padded_with_mask(prompts, tokenizer.end, self.device, left=True)
        longest = max(len(ids) for ids, _ in tokenizer.encode([("", text) for text in sources]))
        new_tokens = search.max_length or 2 * longest + 20
        room = (self.network.max_positions or ids.shape[1] + new_tokens) - ids.shape[1]
        if room < 1:
            cause = f"a prompt has {ids.shape[1]:,} tokens, which leaves no room for a translation"
            raise InputError(
                cause, "Split the text, or use a model with a longer context", path=self.name
            )
        settings = {
            "max_new_tokens": min(new_tokens, room),
            "max_length": None,
            "eos_token_id": sorted(self._ends),
            "pad_token_id": tokenizer.end,
            "repetition_penalty": 1.0,  # Some chat models bring one, which translation cannot bear.
            "min_p": None,
        }
        rows = run_search(self.network.model, ids, is_token, search, settings, seed)
        targets = [self._until_the_end(row) for row in rows[:, ids.shape[1] :].tolist()]
        repeated = [prompt for prompt in prompts for _ in range(search.size)]
        pairs = [((), (p + target, len(p))) for p, target in zip(repeated, targets, strict=True)]
        texts = self.tokenizer.batch_decode(targets, skip_special_tokens=True)
        if self.stops_at_line_break:
            texts = [text.partition("\n")[0] for text in texts]
        sums = sum_log_probabilities(self.network, pairs).tolist()
        cut_off = [target[-1] not in self._ends for target in targets]
        extras = [{FINISH_REASON: "length"} if is_cut else {} for is_cut in cut_off]
        return scored_lists(texts, sums, list(map(len, targets)), extras, search.size), sum(cut_off)

    def _until_the_end(self, row: list[int]) -> Ids:
        end = next((index for index, token in enumerate(row) if token in self._ends), len(row))
        return tuple(row[: end + 1])
