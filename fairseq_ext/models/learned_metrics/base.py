"""What every learned metric's model can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from fairseq_ext.engine.attention import without_cudnn_attention
from fairseq_ext.engine.batching import Ids, largest_first, padded_batches
from fairseq_ext.engine.device_scorer import finite
from fairseq_ext.engine.memory import BatchLimit, size_for
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.engine.tokens import tokenizer_faults
from fairseq_ext.errors import needing_memory
from fairseq_ext.lists.nbest import NBestList, distinct_texts
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.learned_metrics.published import Published
from fairseq_ext.tuning.metrics.learned import Triple
from fairseq_ext.turns import taking_turn


class MetricModel(ABC):
    """The model of a learned metric. Higher scores are better, whatever its authors chose."""

    needs_references: bool
    reads_references: bool
    can_aggregate = False

    def __init__(self, published: Published, options: ScoringOptions) -> None:
        self.published, self.name, self.options = published, published.name, options
        self.device = scoring_device(options)
        self.limit = BatchLimit(size_for(self.device, on_cpu=1024, for_each_gib=1024))
        self._precision: str | None = None

    @property
    @abstractmethod
    def tokenizer(self) -> PreTrainedTokenizerBase: ...

    @abstractmethod
    def _load(self) -> str:
        """Load the weights, and give the precision that they run in."""

    @abstractmethod
    def _score(self, triples: Sequence[Triple]) -> Tensor:
        """Return the scores of distinct triples, as a tensor of shape [triples]."""

    @property
    def precision(self) -> str:
        """The precision that the model runs in. Asking for it loads the model."""
        with taking_turn(), torch.no_grad(), needing_memory(self.name):
            self._precision = self._precision or self._load()
            return self._precision

    @property
    def signature(self) -> str:
        revision = self.published.revision[:12]
        return f"model:{self.name}|revision:{revision}|precision:{self.precision}"

    def score(self, triples: Sequence[Triple]) -> np.ndarray:
        places = {triple: place for place, triple in enumerate(dict.fromkeys(triples))}
        scores = self.compute(lambda: self._score(list(places))) if places else np.zeros(0)
        return scores[[places[triple] for triple in triples]]

    def expected_scores(self, lists: Sequence[NBestList], *, aggregate: bool) -> list[np.ndarray]:
        """Return each hypothesis's mean score with every text of its list as the reference."""
        rows = []
        for nbest in lists:
            texts, shares, places = distinct_texts(nbest)
            triples = [Triple(nbest.source or "", text, other) for text in texts for other in texts]
            rows.append((self.score(triples).reshape(len(texts), len(texts)) @ shares)[places])
        return rows

    def compute(self, run: Callable[[], Tensor]) -> np.ndarray:
        _ = self.precision  # This loads the model.
        with taking_turn(), torch.inference_mode(), without_cudnn_attention():
            return finite(run().cpu().double().numpy())

    def in_batches(self, rows: Sequence[Ids], run: Callable[[list[Ids]], Tensor]) -> Tensor:
        """Run rows in batches of like length, and return the results in the rows' order."""
        sizes = [len(row) for row in rows]
        order = largest_first(sizes)

        def attempt(tokens: int) -> Tensor:
            batches = padded_batches(order, sizes, tokens)
            return torch.cat([run([rows[index] for index in batch]) for batch in batches])

        return self.limit.attempt(attempt)[torch.from_numpy(np.argsort(order))]

    @taking_turn()  # It loads the tokenizer.
    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return tokenizer_faults(self.tokenizer, sample)

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
