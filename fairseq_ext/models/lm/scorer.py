"""Log-probabilities of hypotheses under a causal model, with each shared prefix computed once."""

import logging
from collections.abc import Sequence

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.trees.log_probabilities import Text, TreeScorer
from fairseq_ext.engine.unknown_tokens import unknown_token_faults
from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models.lm.network import CausalLM

logger = logging.getLogger(__name__)

SOURCE = "{source}"


class LmScorer(TreeScorer):
    """log P(hypothesis, end of text | start, prompt) in nats. The prompt may hold `{source}`."""

    network: CausalLM

    def __init__(self, network: CausalLM, prompt: str = "") -> None:
        super().__init__(network.eval())
        self.prompt, self.needs_source = prompt, SOURCE in prompt

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        tokenizer = self.network.tokenizer
        sources = [("", nbest.source or "") for nbest in sample if self.needs_source]
        sides = sources, [("", text) for nbest in sample for text in nbest.texts]
        rows = ([ids[1:] for ids, _ in tokenizer.encode(side)] for side in sides)
        return unknown_token_faults(next(rows), next(rows), tokenizer.unknown_id)

    def texts(self, lists: Sequence[NBestList]) -> list[tuple[Ids, Text]]:
        pairs = [(self._prompt(nbest), text) for nbest in lists for text in nbest.texts]
        distinct = list(dict.fromkeys(pairs))
        texts, truncated = self.network.tokenizer.texts(distinct, self.network.max_positions)
        if any(truncated):
            logger.warning(
                "%s too long for the language model, and will be cut",
                counted(sum(truncated), "text is", "texts are"),
            )
        by_pair = dict(zip(distinct, texts, strict=True))
        return [((), by_pair[pair]) for pair in pairs]

    def _prompt(self, nbest: NBestList) -> str:
        if self.needs_source and nbest.source is None:
            raise InputError(
                f"the prompt holds {SOURCE}, and list {nbest.id} has none", "Give --source"
            )
        return self.prompt.replace(SOURCE, nbest.source or "")
