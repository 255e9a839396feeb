"""Log-probabilities of hypotheses under a causal model, with each shared prefix computed once."""

import logging
import statistics
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.cross_entropy import log_normalizers
from fairseq_ext.nn.lm.network import CausalLM
from fairseq_ext.nn.lm.rows import Rows, padded
from fairseq_ext.nn.prefix_tree import PrefixTree, build_trees

logger = logging.getLogger(__name__)

SOURCE = "{source}"
TREE_NODES = 256  # Attention grows with the square of this.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 16_384

# The ids from the start token to the end token, and how many of them are given, not scored.
Text = tuple[tuple[int, ...], int]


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

        waiting = sorted(range(len(trees)), key=lambda i: -len(trees[i]))
        budget = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
        scores: dict[Text, float] = {}
        while waiting:
            count = max(1, budget // len(trees[waiting[0]]))
            batch, waiting = waiting[:count], waiting[count:]
            group = [trees[i] for i in batch]
            rows = Rows.of_trees(group) if as_trees else Rows(padded([t.tokens for t in group]))
            members = [text for i in batch for text in owned[i]]
            sums = self._sum_paths(self.network.states(rows.to(device)), group, members)
            scores.update(zip(members, sums.tolist(), strict=True))
        return scores

    def _sum_paths(self, states: Tensor, trees: list[PrefixTree], texts: list[Text]) -> np.ndarray:
        """`states` is [trees, length, width], and `texts` are the trees' paths in turn."""
        paths = [np.add(p, row * states.shape[1]) for row, t in enumerate(trees) for p in t.paths]
        nodes = np.concatenate([p[given - 1 :] for p, (_, given) in zip(paths, texts, strict=True)])
        targets = np.concatenate([ids[given:] for ids, given in texts])
        owners = np.repeat(np.arange(len(texts)), [len(ids) - given for ids, given in texts])
        values = self._log_probabilities(states.flatten(0, 1), nodes, targets)
        if not np.isfinite(values).all():
            raise InputError(
                "the language model gave a score that is not a finite number",
                "Try --precision fp32; if that fails too, its training diverged",
            )
        return np.bincount(owners, values)

    def _log_probabilities(
        self, states: Tensor, nodes: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Of each target after its node. A node that several share gets its logits once."""
        distinct, rows = torch.from_numpy(nodes).to(states.device).unique(return_inverse=True)
        columns = torch.from_numpy(targets).to(states.device)
        values = states.new_empty(len(nodes), dtype=torch.float32)
        step = self.network.chunk_tokens
        for first in range(0, len(distinct), step):
            logits = self.network.logits(states[distinct[first : first + step]])
            here = (rows >= first) & (rows < first + step)
            row = rows[here] - first
            values[here] = logits[row, columns[here]] - log_normalizers(logits)[row]
        return values.cpu().numpy()
