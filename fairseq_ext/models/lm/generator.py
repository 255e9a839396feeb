"""Translations from a causal LM, which reads each source in a prompt."""

from functools import cached_property

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.linear import use_onednn
from fairseq_ext.engine.precision import float_device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import Text
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import CUT_OFF, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.lm.stored import open_lm
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import stored_tokenizer


class Generator:
    """Without a chat template, a model writes on and on. So then a line break ends a translation,
    unless the sources have line breaks themselves."""

    def __init__(
        self, spec: ModelSpec, options: ScoringOptions, search: Search, sources: list[str]
    ) -> None:
        stored, self.search = open_lm(spec), search
        device, dtype = float_device_and_dtype(options)
        self.name, self.device, prompt = stored.name, device, stored.spec.prompt
        if spec.source_lang or spec.target_lang:
            cause = "a causal LM takes no language codes"
            raise InputError(cause, "Name them in --prompt", path=self.name)
        if prompt is None:
            remedy = "Give --prompt 'Translate into German: {source}', and perhaps --chat-template"
            raise InputError(
                "a causal LM learns from its prompt what to do", remedy, path=self.name
            )
        self.network = stored.load(dtype).to(device)
        use_onednn(self.network)
        self.tokenizer = stored_tokenizer(self.network.files)
        *parts, last = prompt.with_source().for_model(self.name, self.tokenizer).parts
        # The space before the first word is the model's to write, as part of that word.
        self.prompt = Prompt((*parts, last.rstrip(" ")))
        self.stops_at_line_break = not (prompt.is_chat or any("\n" in text for text in sources))

    @cached_property
    def _ends(self) -> set[int]:
        own = self.network.model.generation_config.eos_token_id
        ends = {self.network.tokenizer.end, *([own] if isinstance(own, int) else own or ())}
        if self.stops_at_line_break:
            pieces = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
            ends.update(index for index, piece in enumerate(pieces) if "\n" in piece)
        return ends

    def __call__(self, sources: list[str], seed: int) -> list[list[Hypothesis]]:
        """A hypothesis that ran into the length limit is marked."""
        tokenizer, search = self.network.tokenizer, self.search
        filled = [(self.prompt.fill(source), "") for source in sources]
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
        rows = search.run(
            self.network.model,
            ids,
            is_token,
            seed,
            max_new_tokens=min(new_tokens, room),
            max_length=None,
            eos_token_id=sorted(self._ends),
            pad_token_id=tokenizer.end,
            repetition_penalty=1.0,  # Some chat models bring one, which translation cannot bear.
            min_p=None,
        )
        hypotheses: list[Hypothesis] = []
        texts: list[tuple[Ids, Text]] = []
        for number, row in enumerate(rows[:, ids.shape[1] :].tolist()):
            prompt, target = prompts[number // search.beam], self._until_the_end(row)
            text = self.tokenizer.decode(target, skip_special_tokens=True)
            text = text.partition("\n")[0] if self.stops_at_line_break else text
            extra = {} if target[-1] in self._ends else dict(CUT_OFF)
            hypotheses.append(Hypothesis(text.strip(), extra=extra))
            texts.append(((), (prompt + target, len(prompt))))
        return search.ranked(self.network, hypotheses, texts)

    def _until_the_end(self, row: list[int]) -> Ids:
        end = next((index for index, token in enumerate(row) if token in self._ends), len(row))
        return tuple(row[: end + 1])
