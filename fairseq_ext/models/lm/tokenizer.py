"""Text as a causal model reads it: between a start token and an end-of-text token."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.tokens import plain_tokenizer, unknown_id
from fairseq_ext.engine.trees.log_probabilities import PairReader, Text
from fairseq_ext.errors import InputError
from fairseq_ext.models.prompt import Prompt

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class LmTokenizer:
    tokenizer_json: str
    start: int
    end: int
    embeddings: int | None = None

    @staticmethod
    def start_and_end(tokenizer: "PreTrainedTokenizerBase") -> tuple[int, int]:
        """Return the ids of a tokenizer's start and end tokens, which may be the same token."""
        start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
        if end is None or not tokenizer.is_fast:
            lack = "end-of-text token" if end is None else "tokenizer.json"
            raise InputError(
                f"the tokenizer has no {lack}",
                "Use a causal language model with its own tokenizer",
                path=tokenizer.name_or_path,
            )
        return end if start is None else start, end

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.tokenizer_json.encode()).hexdigest()
        return f"{digest} {self.start} {self.end}"

    @cached_property
    def backend(self) -> Tokenizer:
        """The underlying tokenizer, without added tokens that the model has no embedding for.

        Gemma 3 1B has none for its image token, so that is read as text.
        """
        backend = plain_tokenizer(self.tokenizer_json)
        if self.embeddings is None or backend.get_vocab_size() <= self.embeddings:
            return backend
        record = json.loads(self.tokenizer_json)
        record["added_tokens"] = [t for t in record["added_tokens"] if t["id"] < self.embeddings]
        return plain_tokenizer(json.dumps(record))

    @property
    def unknown_id(self) -> int | None:
        return unknown_id(self.backend)

    @cached_property
    def _special_ids(self) -> set[int]:
        added = self.backend.get_added_tokens_decoder()
        return {index for index, token in added.items() if token.special} - {self.unknown_id}

    def end_after(self, prompt: Prompt) -> int:
        """Return the token that ends an answer to a prompt. A chat model's template shows it."""
        own = None if prompt.end is None else self.backend.token_to_id(prompt.end)
        return self.end if own is None else own

    def encode(self, pairs: Sequence[tuple[str, str]]) -> list[Text]:
        """Return the ids of each prompt with its completion, and how many of those are given.

        The two are tokenized as one text. A space that ends the prompt is scored, whether it joins
        the next word or stands alone, as it does before a digit. The first id is the start token.
        Text that opens with a special token, as a chat template does, gets no second one.
        """
        texts = [prompt + completion for prompt, completion in pairs]
        encodings = self.backend.encode_batch(texts, add_special_tokens=False)
        encoded = []
        for (prompt, _), each in zip(pairs, encodings, strict=True):
            ids, length = each.ids, len(prompt.rstrip(" \t\xa0"))
            given = sum(end <= length for _, end in each.offsets) if length else 0
            has_start = ids and (ids[0] == self.start or (given and ids[0] in self._special_ids))
            encoded.append(
                (tuple(ids), given or 1) if has_start else ((self.start, *ids), 1 + given)
            )
        return encoded


def no_room(what: str, tokens: int, model: str) -> InputError:
    cause = f"{what} has {tokens:,} tokens, which leaves no room for a translation"
    return InputError(cause, "Split the text, or use a model with a longer context", path=model)


@dataclass
class PromptedReader(PairReader):
    """Reads pairs for a causal model, which gets its input in a prompt.

    The model scores the output and the end of the text. Over `limit` tokens, the prompt keeps its
    last ones and the output its first.
    """

    name: str
    tokenizer: LmTokenizer
    prompt: Prompt
    limit: int | None

    def __post_init__(self) -> None:
        self.unknown_id, self.needs_input = self.tokenizer.unknown_id, self.prompt.holds_source
        self._end = self.tokenizer.end_after(self.prompt)

    def read(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[tuple[Ids, Text]], int]:
        texts: list[tuple[Ids, Text]] = []
        limit, count = self.limit, 0
        for ids, given in self.tokenizer.encode([(self.prompt.fill(a), b) for a, b in pairs]):
            if limit and len(ids) > limit:
                cut, count = max(0, given - 1 - limit // 2), count + 1
                ids, given = (ids[0], *ids[1 + cut : cut + limit]), given - cut
            texts.append(((), ((*ids, self._end), given)))
        return texts, count

    def check_room(self, sources: Sequence[str]) -> None:
        for number, source in enumerate(sources, 1):
            # A token holds at least a byte, which spares most sources the tokenizer.
            if self.limit and len(self.prompt.fill(source).encode()) >= self.limit // 2:
                for segment in self.source(source).segments:
                    [(ids, _)] = self.tokenizer.encode([(self.prompt.fill(segment.masked), "")])
                    if len(ids) >= self.limit:
                        raise no_room(f"source {number:,} with its prompt", len(ids), self.name)

    def plain_ids(self, texts: list[str], *, as_output: bool) -> list[Ids]:
        return [ids[1:] for ids, _ in self.tokenizer.encode([("", text) for text in texts])]
