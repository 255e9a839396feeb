"""Log-probabilities of hypotheses under a causal model, with each shared prefix computed once."""

import logging
from collections.abc import Sequence

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.lm.network import CausalLM
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.trees.log_probabilities import score_texts
from fairseq_ext.rerank.scorer import Scorer

logger = logging.getLogger(__name__)

SOURCE = "{source}"


class LmScorer(Scorer):
    """log P(hypothesis, end of text | start, prompt) in nats. The prompt may hold `{source}`."""

    def __init__(self, network: CausalLM, prompt: str = "") -> None:
        self.network, self.prompt = network.eval(), prompt
        self.needs_source = SOURCE in prompt

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        pairs = [[(self._prompt(nbest), text) for text in nbest.texts] for nbest in lists]
        distinct = list(dict.fromkeys(pair for group in pairs for pair in group))
        texts, truncated = self.network.tokenizer.texts(distinct, self.network.max_positions)
        if any(truncated):
            logger.warning(
                "%d texts are too long for the language model and were cut", sum(truncated)
            )
        sums = score_texts(self.network, [((), text) for text in texts])
        scores = dict(zip(distinct, sums, strict=True))
        return [np.array([scores[pair] for pair in group]) for group in pairs]

    def _prompt(self, nbest: NBestList) -> str:
        if self.needs_source and nbest.source is None:
            raise InputError(
                f"the prompt holds {SOURCE}, and list {nbest.id} has none", "Give --source"
            )
        return self.prompt.replace(SOURCE, nbest.source or "")
