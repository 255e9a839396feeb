"""The settings of a beam search or of sampling, and transformers' search for other models."""

import copy
import math
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fairseq_ext.engine.attention import without_cudnn_attention
from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.search.sampling import Distribution
from fairseq_ext.engine.trees.log_probabilities import Text, TreeModel, sum_log_probabilities
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.lists.nbest import LOG_PROBABILITY, Hypothesis

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Whatever a model's generation config says. With a static cache, transformers would compile the
# model on a GPU, and again for each new size of batch.
_HOW_IT_RUNS = {"use_cache": True, "disable_compile": True, "return_dict_in_generate": False}


@dataclass(frozen=True)
class Search:
    """The settings of a beam search or of sampling.

    `max_length` is in tokens. With None, it follows from each source.
    """

    beam: int
    sampling: bool = False
    temperature: float | None = None
    top_p: float | None = None
    epsilon: float | None = None
    max_length: int | None = None
    prune: bool = True  # Whether our beam search drops the prefixes that are unlikely to win.

    def __post_init__(self) -> None:
        check_range("--beam", self.beam, 1)
        if self.max_length is not None:
            check_range("--max-length", self.max_length, 1)
        if not self.sampling and (self.temperature, self.top_p, self.epsilon) != (None,) * 3:
            cause = "--temperature, --top-p and --epsilon are for sampling"
            raise InputError(cause, "Add --sampling")
        temperature, top_p, epsilon = astuple(self.distribution)
        if not (0 < temperature < math.inf and 0 < top_p <= 1 and 0 <= epsilon < 1):
            remedy = "--temperature must be above 0, and --top-p and --epsilon between 0 and 1"
            raise InputError("a sampling setting is out of range", remedy)

    def limit(self, source_tokens: int, stretch: int) -> int:
        """Return the most tokens of a hypothesis. `stretch` multiplies the usual number."""
        return self.max_length or stretch * (2 * source_tokens + 20)

    @property
    def distribution(self) -> Distribution:
        given = {"temperature": self.temperature, "top_p": self.top_p, "epsilon": self.epsilon}
        return Distribution(**{name: value for name, value in given.items() if value is not None})

    @torch.inference_mode()
    def run(
        self, model: "PreTrainedModel", ids: Tensor, is_token: Tensor, seed: int, **own: object
    ) -> Tensor:
        """Generate with transformers, and return the ids as [sources * beam, length].

        The model's own settings apply where ours are silent.
        """
        from fairseq_ext.models.storage.pretrained import quietly  # It imports transformers.

        settings = {"num_return_sequences": self.beam, "do_sample": self.sampling, **own}
        settings["num_beams"] = 1 if self.sampling else self.beam
        if self.sampling:  # Left alone, transformers samples from the top 50 only.
            names = ("temperature", "top_p", "epsilon_cutoff")
            settings |= dict(zip(names, astuple(self.distribution), strict=True), top_k=0)
        elif self.beam > 1:
            settings["length_penalty"] = 1.0
        config = copy.deepcopy(model.generation_config)
        for name, value in (settings | _HOW_IT_RUNS).items():
            setattr(config, name, value)
        devices = [ids.device] if ids.is_cuda else []
        with torch.random.fork_rng(devices), quietly(), without_cudnn_attention():
            torch.manual_seed(seed)
            return model.generate(ids, attention_mask=is_token.long(), generation_config=config)

    def ranked(
        self, network: TreeModel, hypotheses: list[Hypothesis], texts: list[tuple[Ids, Text]]
    ) -> list[list[Hypothesis]]:
        """Score hypotheses by their mean token log-probability, and sort each source's list.

        The score is the same whichever search found them.
        """
        sums = sum_log_probabilities(network, texts).tolist()
        for hypothesis, (_, (ids, given)), total in zip(hypotheses, texts, sums, strict=True):
            hypothesis.score = total / max(len(ids) - given, 1)
            hypothesis.features[LOG_PROBABILITY] = total
        lists = (hypotheses[i : i + self.beam] for i in range(0, len(hypotheses), self.beam))
        return list(map(best_first, lists))


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Sort hypotheses by their scores, with those that were cut off or repaired last."""
    return sorted(hypotheses, key=lambda h: (bool(h.extra), -(h.score or 0.0)))
