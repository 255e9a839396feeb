"""Translations from a causal LM, which reads each source in a prompt."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.precision import float_device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import Text
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import CUT_OFF, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.lm.stored import open_lm
from fairseq_ext.models.lm.tokenizer import PromptedReader, no_room
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import stored_tokenizer
from fairseq_ext.text.masking.alphabet import UNKNOWN
from fairseq_ext.text.masking.segment import Segment


class Generator:
    """Translates with a causal LM, through transformers' search.

    Without a chat template, a model writes on and on. So then a line break ends a translation,
    unless its source has line breaks itself.
    """

    workers, hypotheses_on_a_cpu = 1, 128

    def __init__(
        self, spec: ModelSpec, options: ScoringOptions, search: Search, sources: list[str]
    ) -> None:
        stored, self.search = open_lm(spec), search
        device, dtype = float_device_and_dtype(options, stored.stored_dtype)
        self.name, self.device, spec = stored.name, device, stored.spec
        if not (spec.prompt or spec.source_lang or spec.target_lang):
            remedy = "Give --prompt 'Translate into German: {source}', and perhaps --chat-template"
            raise InputError(
                "a causal LM learns from its prompt what to do", remedy, path=self.name
            )
        self.network = stored.load_on(device, dtype)
        self.tokenizer = stored_tokenizer(self.network.files)
        prompt = (spec.for_causal_lm(self.tokenizer).prompt or Prompt()).with_source()
        *parts, last = prompt.parts
        # The space before the first word is the model's to write, as part of that word.
        self.prompt = Prompt((*parts, last.rstrip(" ")))
        self.is_chat = bool(prompt.end or (spec.prompt and spec.prompt.is_chat))
        self.reader = PromptedReader(
            self.name, self.network.tokenizer, prompt, self.network.max_positions
        )
        own = self.network.model.generation_config.eos_token_id
        self._ends = {
            self.network.tokenizer.end,
            self.network.tokenizer.end_after(prompt),
            *([own] if isinstance(own, int) else own or ()),
        }

    @cached_property
    def _line_breaks(self) -> set[int]:
        pieces = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
        return {index for index, piece in enumerate(pieces) if "\n" in piece}

    def __call__(
        self, segments: Sequence[Segment], seeds: Sequence[int], stretch: int = 1
    ) -> list[list[Hypothesis]]:
        sources = [segment.masked for segment in segments]
        groups: dict[bool, list[int]] = {}
        for index, source in enumerate(sources):
            groups.setdefault(not (self.is_chat or "\n" in source), []).append(index)
        lists: dict[int, list[Hypothesis]] = {}
        for is_one_line, indices in groups.items():
            own = [sources[index] for index in indices]
            found = self._generate(own, seeds[0], stretch, is_one_line)
            lists.update(zip(indices, found, strict=True))
        return [lists[index] for index in range(len(sources))]

    def _generate(
        self, sources: list[str], seed: int, stretch: int, is_one_line: bool
    ) -> list[list[Hypothesis]]:
        """Return a ranked list for each source, marking hypotheses that hit the length limit."""
        ends = self._ends | self._line_breaks if is_one_line else self._ends
        tokenizer, search = self.network.tokenizer, self.search
        filled = [(self.prompt.fill(source), "") for source in sources]
        prompts = [ids for ids, _ in tokenizer.encode(filled)]
        ids, is_token = padded_with_mask(prompts, tokenizer.end, self.device, left=True)
        longest = max(len(ids) for ids, _ in tokenizer.encode([("", text) for text in sources]))
        new_tokens = search.limit(longest, stretch)
        room = (self.network.max_positions or ids.shape[1] + new_tokens) - ids.shape[1]
        if room < 1:
            raise no_room("a prompt", ids.shape[1], self.name)
        rows = search.run(
            self.network.model,
            ids,
            is_token,
            seed,
            max_new_tokens=min(new_tokens, room),
            max_length=None,
            eos_token_id=sorted(ends),
            pad_token_id=tokenizer.end,
            repetition_penalty=1.0,  # Some chat models bring one, which translation cannot bear.
            min_p=0.0 if search.sampling else None,
        )
        hypotheses: list[Hypothesis] = []
        texts: list[tuple[Ids, Text]] = []
        for number, row in enumerate(rows[:, ids.shape[1] :].tolist()):
            prompt, target = prompts[number // search.beam], _until_the_end(row, ends)
            # Not every end of a turn is marked as special. A line break's token may hold text.
            written = target[:-1] if target[-1] in self._ends else target
            runs = groupby(written, lambda token: token == tokenizer.unknown_id)
            text = "".join(UNKNOWN if is_unknown else self._decode(run) for is_unknown, run in runs)
            text = text.partition("\n")[0] if is_one_line else text
            extra = {} if target[-1] in ends else dict(CUT_OFF)
            hypotheses.append(Hypothesis(text.strip(), extra=extra))
            texts.append(((), (prompt + target, len(prompt))))
        return search.ranked(self.network, hypotheses, texts)

    def _decode(self, tokens: Iterable[int]) -> str:
        """Decode tokens to text, keeping any space that the model wrote before punctuation."""
        return self.tokenizer.decode(
            list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


def _until_the_end(row: list[int], ends: set[int]) -> Ids:
    end = next((index for index, token in enumerate(row) if token in ends), len(row))
    return tuple(row[: end + 1])
