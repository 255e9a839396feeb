"""Log-probabilities of hypotheses under a causal model, with each shared prefix computed once."""

import logging
import statistics
from collections.abc import Sequence

import numpy as np
import torch

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import largest_first, padded, padded_batches
from fairseq_ext.nn.lm.network import CausalLM
from fairseq_ext.nn.prefix_tree import build_trees
from fairseq_ext.nn.rows import Rows
from fairseq_ext.nn.tree_scoring import TREE_NODES, Text, sum_paths

logger = logging.getLogger(__name__)

SOURCE = "{source}"
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 16_384


class LmScorer:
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
        inputs, device = [ids[:-1] for ids, _ in texts], self.network.model.device
        as_trees = self.network.takes_masks(max(map(len, inputs)))
        nodes = max(TREE_NODES, 4 * statistics.median_low(map(len, inputs)))  # For long prompts.
        trees = build_trees(inputs, nodes, None if as_trees else 1)
        remaining = iter(texts)
        owned = [[next(remaining) for _ in tree.paths] for tree in trees]

        budget = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
        scores: dict[Text, float] = {}
        sizes = [len(tree) for tree in trees]
        for batch in padded_batches(largest_first(sizes), sizes, budget):
            group, members = [trees[i] for i in batch], [text for i in batch for text in owned[i]]
            rows = Rows.of_trees(group) if as_trees else Rows(padded([t.tokens for t in group]))
            states = self.network.states(rows.to(device))
            sums = sum_paths(states, group, members, self.network.logits, self.network.chunk_tokens)
            if not np.isfinite(sums).all():
                raise InputError(
                    "the language model gave a score that is not a finite number",
                    "Try --precision fp32; if that fails too, its training diverged",
                )
            scores.update(zip(members, sums.tolist(), strict=True))
        return scores
