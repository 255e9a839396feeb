"""Text as a causal model reads it: between a start token and an end-of-text token."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from fairseq_ext.errors import InputError
from fairseq_ext.nn.plain_tokenizer import plain_tokenizer
from fairseq_ext.nn.trees.log_probabilities import Text

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class LmTokenizer:
    tokenizer_json: str
    start: int
    end: int

    @staticmethod
    def start_and_end(tokenizer: "PreTrainedTokenizerBase") -> tuple[int, int]:
        """Some tokenizers have one token for both."""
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
        return f"{hashlib.sha256(self.tokenizer_json.encode()).hexdigest()} {self.end}"

    @cached_property
    def _backend(self) -> Tokenizer:
        return plain_tokenizer(self.tokenizer_json)

    def encode(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[list[int], int]]:
        """For each prompt and its completion, their ids and how many of those are the prompt's.

        The two are tokenized as one text, so a space that ends the prompt joins the next word.
        """
        texts = [prompt + completion for prompt, completion in pairs]
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        return [
            (each.ids, sum(end <= len(prompt) for _, end in each.offsets) if prompt else 0)
            for (prompt, _), each in zip(pairs, encodings, strict=True)
        ]

    def texts(
        self, pairs: Sequence[tuple[str, str]], limit: int | None
    ) -> tuple[list[Text], list[bool]]:
        """Each pair as the model scores it, and whether it had to be cut to `limit` tokens.

        Then the prompt keeps its last tokens and the completion its first.
        """
        texts, truncated = [], []
        for ids, given in self.encode(pairs):
            truncated.append(bool(limit and len(ids) >= limit))
            if limit and truncated[-1]:
                cut = max(0, given - limit // 2)
                ids, given = ids[cut : cut + limit - 1], given - cut
            texts.append(((self.start, *ids, self.end), 1 + given))
        return texts, truncated
