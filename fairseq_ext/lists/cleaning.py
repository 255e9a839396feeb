"""What is done to each list as it is read, and the warnings that come of them all."""

import logging
from dataclasses import dataclass, field

from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.nbest import NBestList, is_blocked, is_unfinished
from fairseq_ext.lists.subwords import join_subwords, subword_scheme, unescape_moses
from fairseq_ext.lists.text import MAX_SENTENCE_CHARACTERS

logger = logging.getLogger(__name__)

_LOSERS = {
    is_blocked: "the score is -inf or the like for {}, as decoders mark a blocked or empty one",
    is_unfinished: "the model did not finish {}, as when an answer is cut off at the token limit",
}


@dataclass
class Cleaner:
    name: str
    remove_bpe: str | None
    unescape: bool
    _marked: dict[str | None, int] = field(default_factory=dict)  # Each scheme's first line.
    _losers: dict[str, list[int]] = field(default_factory=dict)  # The first line, and the count.

    def clean(self, nbest: NBestList, line: int) -> None:
        if max(map(len, nbest.texts), default=0) > MAX_SENTENCE_CHARACTERS:
            raise InputError(
                f"a hypothesis is longer than the limit of {MAX_SENTENCE_CHARACTERS:,} characters",
                "Split the text into sentences",
                line=line,
            )
        if self.remove_bpe or self.unescape:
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
        texts = join_subwords(texts, self.remove_bpe or "none")
        return [unescape_moses(text) for text in texts] if self.unescape else texts

    def warn(self) -> None:
        for scheme, line in self._marked.items():
            if scheme and self.remove_bpe != "none":
                logger.warning(
                    f"{self.name}:{line}: subword marks are left in the hypotheses, which "
                    f"distorts metrics and models. Remove them with --remove-bpe {scheme}."
                )
        for message, (line, count) in self._losers.items():
            fact = message.format(counted(count, "hypothesis", "hypotheses"))
            logger.warning(f"{self.name}:{line}: {fact}. Such a hypothesis loses to any other.")
