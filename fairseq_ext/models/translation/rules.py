"""What a model's generation config asks of every search."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch import Tensor

from fairseq_ext.engine.search.decoding import Prefixes, Steer
from fairseq_ext.engine.transfer import on_device

if TYPE_CHECKING:
    from transformers import GenerationConfig


@dataclass(frozen=True)
class WritingRules:
    forced_token: int | None
    banned_tokens: list[int]
    banned_phrases: list[list[int]] = field(default_factory=list)
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0
    ends_as_in_fairseq: bool = False  # See `SpecialTokens`.

    @classmethod
    def of(cls, config: "GenerationConfig", end: int, also_banned: list[int]) -> "WritingRules":
        phrases = [phrase for phrase in config.bad_words_ids or () if list(phrase) != [end]]
        tokens = {phrase[0] for phrase in phrases if len(phrase) == 1}
        tokens |= {*also_banned, *(config.suppress_tokens or ())}
        longer = [list(phrase) for phrase in phrases if len(phrase) > 1]
        penalties = (config.no_repeat_ngram_size or 0, float(config.repetition_penalty or 1))
        return cls(config.forced_bos_token_id, sorted(tokens), longer, *penalties)

    def steer(self) -> Steer | None:
        """Return a `Steer` for the rules that depend on a prefix, or None if there are none.

        It runs transformers' own processors.
        """
        if not (self.banned_phrases or self.no_repeat_ngram_size or self.repetition_penalty != 1):
            return None
        import transformers

        processors = transformers.LogitsProcessorList()
        if self.repetition_penalty != 1:
            processors.append(
                transformers.RepetitionPenaltyLogitsProcessor(self.repetition_penalty)
            )
        if self.no_repeat_ngram_size:
            processors.append(transformers.NoRepeatNGramLogitsProcessor(self.no_repeat_ngram_size))
        if self.banned_phrases:
            processors.append(transformers.NoBadWordsLogitsProcessor(self.banned_phrases))

        def apply(prefixes: Prefixes, scores: Tensor) -> Tensor:
            return processors(on_device(prefixes.tokens, scores.device), scores)

        return apply
