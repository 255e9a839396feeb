"""Log-probabilities of hypotheses under a causal model, with each shared prefix computed once."""

import logging
import statistics
from collections.abc import Sequence

import numpy as np
import torch

from fairseq_ext.errors import InputError
from fairseq_ext.lm.network import CausalLM
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import score_in_batches
from fairseq_ext.nn.trees.log_probabilities import (
    TREE_NODES,
    Text,
    TextTree,
    sum_paths,
    text_trees,
    tree_rows,
)
from fairseq_ext.rerank.scorer import Scorer

logger = logging.getLogger(__name__)

SOURCE = "{source}"
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 16_384


class LmScorer(Scorer):
    """log P(hypothesis, end of text | start, prompt) in nats. The prompt may hold `{source}`."""

    def __init__(self, network: CausalLM, prompt: str = "") -> None:
        self.network, self.prompt = network.eval(), prompt
        self.needs_source = SOURCE in prompt

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        pairs = [[(self._prompt(nbest), text) for text in nbest.texts] for nbest in lists]
        distinct = list(dict.fromkeys(pair for group in pairs for pair in group))
        texts = dict(zip(distinct, self._encode(distinct), strict=True))
        scores = self._score_texts(sorted(set(texts.values())))
        return [np.array([scores[texts[pair]] for pair in group]) for group in pairs]

    def _prompt(self, nbest: NBestList) -> str:
        if self.needs_source and nbest.source is None:
            raise InputError(
                f"the prompt holds {SOURCE}, and list {nbest.id} has none", "Give --source"
            )
        return self.prompt.replace(SOURCE, nbest.source or "")

    def _encode(self, pairs: list[tuple[str, str]]) -> list[Text]:
        """If a text is too long, its prompt keeps its last tokens and its hypothesis its first."""
        tokenizer, limit = self.network.tokenizer, self.network.max_positions
        texts, truncated = [], 0
        for ids, given in tokenizer.encode(pairs):
            if limit and len(ids) >= limit:
                cut = max(0, given - limit // 2)
                ids, given, truncated = ids[cut : cut + limit - 1], given - cut, truncated + 1
            texts.append(((tokenizer.start, *ids, tokenizer.end), 1 + given))
        if truncated:
            logger.warning("%d texts are too long for the language model and were cut", truncated)
        return texts

    @torch.inference_mode()
    def _score_texts(self, texts: list[Text]) -> dict[Text, float]:
        if not texts:
            return {}
        network, lengths = self.network, [len(ids) - 1 for ids, _ in texts]
        nodes = max(TREE_NODES, 4 * statistics.median_low(lengths))  # For long prompts.
        trees = text_trees(texts, nodes if network.takes_masks(max(lengths)) else 0)

        def score(batch: list[TextTree]) -> list[np.ndarray]:
            states = network.states(tree_rows(batch).to(network.model.device))
            return sum_paths(states, batch, network.logits, network.chunk_tokens)

        budget = _CPU_BATCH_TOKENS if network.model.device.type == "cpu" else _GPU_BATCH_TOKENS
        sums = score_in_batches(score, trees, [len(item.tree) for item in trees], budget)
        return dict(zip(texts, np.concatenate(sums).tolist(), strict=True))
