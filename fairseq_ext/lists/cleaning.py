"""The options for reading lists, what they do to each list, and the warnings that follow."""

import logging
from dataclasses import dataclass, field, fields
from typing import Any

from fairseq_ext.errors import InputError, check_known, check_range, counted
from fairseq_ext.files import StrPath
from fairseq_ext.lists.formats import FORMATS
from fairseq_ext.lists.formats.base import MAX_HYPOTHESES, too_many_for_beam
from fairseq_ext.lists.lines import MAX_SENTENCE_CHARACTERS
from fairseq_ext.lists.nbest import NBestList, is_blocked, is_unfinished
from fairseq_ext.text.subwords import (
    join_plain_marks,
    join_subwords,
    subword_scheme,
    unescape_moses,
)

logger = logging.getLogger(__name__)

_LOSERS = {
    is_blocked: "the score is -inf or the like for {}, as decoders mark a blocked or empty one",
    is_unfinished: "the model did not finish {}, as when an answer is cut off at the token limit",
}


@dataclass(frozen=True)
class ReadingOptions:
    """The options for reading lists. `read_lists` describes each."""

    format: str | None = None
    beam: int | None = None
    remove_bpe: str | None = None
    unescape: bool = False
    text_key: str | None = None

    @classmethod
    def of(cls, flags: object) -> "ReadingOptions":
        """Make options from the flags of the same names. Under fairseq, `beam` 0 means none."""
        given = {each.name: getattr(flags, each.name) for each in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value})

    @property
    def cleans(self) -> bool:
        """Whether plain subword marks, thinking and control tokens go without being asked."""
        return self.remove_bpe != "none"

    @property
    def lasting(self) -> dict[str, Any]:
        """The options that a weights file keeps, as they describe a decoder and not one file."""
        given = {"remove_bpe": self.remove_bpe, "unescape": self.unescape}
        return {name: value for name, value in given.items() if value}

    @property
    def flags(self) -> list[str]:
        given = {
            f"--{name}".replace("_", "-"): value for name, value in vars(self).items() if value
        }
        return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]

    def check(self, paths: list[StrPath | None]) -> None:
        if paths.count("-") > 1:
            cause = "stdin (-) is given for more than one input"
            raise InputError(cause, "Use files for the others")
        if self.format is not None:
            check_known("format", self.format, FORMATS)
        if self.beam is not None:
            check_range("--beam", self.beam, 1, MAX_HYPOTHESES)


@dataclass
class Cleaner:
    name: str
    options: ReadingOptions
    _marked: dict[str | None, int] = field(default_factory=dict)  # Each scheme's first line.
    _joined: int = 0
    _losers: dict[str, list[int]] = field(default_factory=dict)  # The first line, and the count.

    def clean(self, nbest: NBestList, line: int) -> None:
        if max(map(len, nbest.texts), default=0) > MAX_SENTENCE_CHARACTERS:
            raise InputError(
                f"a hypothesis is longer than the limit of {MAX_SENTENCE_CHARACTERS:,} characters",
                "Split the text into sentences",
                line=line,
            )
        if (beam := self.options.beam) and len(nbest.hypotheses) > beam:
            raise too_many_for_beam(nbest.id, beam, line)
        for hypothesis, text in zip(nbest.hypotheses, self._cleaned(nbest.texts), strict=True):
            hypothesis.text = text
        nbest.references = self._cleaned(nbest.references)
        if nbest.source is not None:
            [nbest.source] = self._cleaned([nbest.source])
        self._marked.setdefault(subword_scheme("\n".join(nbest.texts)), line)
        for test, message in _LOSERS.items():
            if count := sum(map(test, nbest.hypotheses)):
                self._losers.setdefault(message, [line, 0])[1] += count

    def _cleaned(self, texts: list[str]) -> list[str]:
        texts = join_subwords(texts, self.options.remove_bpe or "none")
        if self.options.cleans:
            marked, texts = texts, list(map(join_plain_marks, texts))
            self._joined += texts != marked
        return [unescape_moses(text) for text in texts] if self.options.unescape else texts

    def warn(self) -> None:
        if self._joined:
            logger.info(f"{self.name}: subwords are joined. `--remove-bpe none` would leave them.")
        for scheme, line in self._marked.items():
            if scheme and self.options.cleans:
                logger.warning(
                    f"{self.name}:{line}: a hypothesis holds what may be a subword mark, and is "
                    f"read as it is. If it is one, give --remove-bpe {scheme}."
                )
        for message, (line, count) in self._losers.items():
            fact = message.format(counted(count, "hypothesis", "hypotheses"))
            logger.warning(f"{self.name}:{line}: {fact}. Such a hypothesis loses to a sound one.")
