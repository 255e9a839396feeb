"""The text around a source. Scoring, training, generating and preference pairs all use it."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fairseq_ext.errors import InputError
from fairseq_ext.models.chat import fill_template

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SLOTS = ("{source}", "{text}")
_ESCAPES = {"{{": "{", "}}": "}", "\\n": "\n", "\\\\n": "\\n"}
# An escape, or a name in braces. Other braces, such as those of JSON, are text.
_MARKS = re.compile(r"(\{\{|\}\}|\\\\n|\\n|\{ *[\w.-]* *\})")
_STAND_IN = "\ue000source\ue000"  # Private-use characters, which no chat template holds.


@dataclass(frozen=True)
class Prompt:
    """`parts` is the literal text before, between and after the places of the source.

    With `is_chat`, that text is a user's message, which the model's template has yet to wrap.
    Once it has, `end` is the token that ends the model's turn.
    """

    parts: tuple[str, ...] = ("",)
    is_chat: bool = False
    end: str | None = None

    @classmethod
    def parse(cls, text: str, is_chat: bool = False) -> "Prompt":
        r"""Read a prompt as users write it: `{source}` or `{text}`, `\n`, `{{` and `}}`."""
        parts = [""]
        for index, piece in enumerate(_MARKS.split(text)):
            is_mark = index % 2 == 1
            if not is_mark or piece in _ESCAPES:
                parts[-1] += _ESCAPES.get(piece, piece)
            elif piece in _SLOTS:
                parts.append("")
            else:
                raise InputError(
                    f"the prompt holds {piece}, which stands for nothing",
                    f"Write {{source}} for the source, or {{{piece}}} for the braces themselves",
                )
        return cls(tuple(parts), is_chat)

    def __str__(self) -> str:
        """The text that `parse` reads back as the same parts."""
        escaped = (
            part.replace("{", "{{").replace("}", "}}").replace("\\n", "\\\\n")
            for part in self.parts
        )
        return "{source}".join(escaped)

    @property
    def holds_source(self) -> bool:
        return len(self.parts) > 1

    def with_source(self) -> "Prompt":
        """The same prompt, followed by the source unless it holds the source already."""
        return self if self.holds_source else replace(self, parts=(*self.parts, ""))

    def fill(self, source: str) -> str:
        """The text that a model reads. Nothing in the source is taken for a mark."""
        return source.join(self.parts)

    def for_model(
        self,
        name: str,
        tokenizer: "PreTrainedTokenizerBase",
        languages: tuple[str | None, str | None] = (None, None),
    ) -> "Prompt":
        """A plain prompt. A message goes into the chat template, up to where the answer begins."""
        if not self.is_chat:
            return self
        text, end = fill_template(name, tokenizer, self.with_source().fill(_STAND_IN), languages)
        return Prompt(tuple(text.split(_STAND_IN)), end=end)
