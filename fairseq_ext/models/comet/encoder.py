"""COMET's sentence embedding: a mix of an encoder's layers, pooled over the tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn
from transformers import AutoModel

from fairseq_ext.engine.architectures import is_encoder
from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.encoder import encode_rows, pool_sequences
from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import check_known
from fairseq_ext.models.comet.checkpoint import CometSettings
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import NamedTensors

_EPSILON = 1e-12
_POOLINGS = {"avg": "mean", "max": "max", "cls": "cls", "default": "cls"}


class SentenceEncoder(nn.Module):
    def __init__(self, settings: CometSettings, weights: NamedTensors) -> None:
        super().__init__()
        check_known("pooling", settings.pool, _POOLINGS)
        config = pretrained.load_config(settings.pretrained_model)
        self.pool = _POOLINGS[settings.pool]
        self.shares, self.standardizes = _layer_shares(settings, weights, config.num_hidden_layers)
        self.uses_pooler = settings.pool == "default" and settings.is_like_bert
        # The layers above the last one that counts need not run. XLM-R XL norms its last output.
        if is_encoder(config.model_type):
            config.num_hidden_layers = max(1, int(np.flatnonzero(self.shares).max(initial=0)))
        files = {"config.json": config.to_json_string(use_diff=False)}
        self.model = pretrained.empty_model(
            AutoModel.from_config, files, add_pooling_layer=self.uses_pooler
        )
        own = {name: weights[f"encoder.model.{name}"].float() for name in self.model.state_dict()}
        self.model.load_state_dict(own, assign=True)

    def forward(self, rows: Sequence[Ids], second_segments: Sequence[int] | None = None) -> Tensor:
        """[rows, width] in float32. `second_segments` has where BERT's starts in each row."""
        lengths = [len(row) for row in rows]
        mix = _Mix(self.shares, self.standardizes, Packing.of_sequences(lengths), self.model.device)
        encode_rows(self.model, rows, mix.add, second_segments)
        vectors = pool_sequences(mix.total, lengths, self.pool)
        return self.model.pooler(vectors[:, None]) if self.uses_pooler else vectors


class _Mix:
    """The weighted sum of the layers so far, for packed tokens: [tokens, width]"""

    def __init__(
        self, shares: np.ndarray, standardizes: bool, packing: Packing, device: torch.device
    ) -> None:
        self._shares, self._standardizes = iter(shares.tolist()), standardizes
        self.owners, self.lengths = (
            on_device(x, device) for x in (packing.owners, packing.lengths)
        )
        self.total = torch.zeros(0)

    def add(self, hidden: Tensor) -> None:
        if not len(self.total):
            self.total = torch.zeros_like(hidden, dtype=torch.float32)
        if not (share := next(self._shares)):
            return
        hidden = hidden.float()
        if not self._standardizes:
            self.total.add_(hidden, alpha=share)
            return
        # Over all of a sentence's tokens and dimensions together.
        centred = hidden - self._sentence_means(hidden.mean(1))
        squares = torch.linalg.vector_norm(centred, dim=1) ** 2
        variances = self._sentence_means(squares / hidden.shape[1])
        self.total.addcmul_(centred, (variances + _EPSILON).rsqrt(), value=share)

    def _sentence_means(self, values: Tensor) -> Tensor:
        """[tokens] -> [tokens, 1]"""
        sums = values.new_zeros(len(self.lengths)).index_add_(0, self.owners, values)
        return (sums / self.lengths)[self.owners, None]


def _layer_shares(
    settings: CometSettings, weights: NamedTensors, layers: int
) -> tuple[np.ndarray, bool]:
    """The share of the embeddings and of each layer, and whether each is standardized first."""
    if settings.pool == "default":  # The encoder's own last output.
        return np.eye(layers + 1)[-1], False
    if settings.layer != "mix":
        return np.eye(layers + 1)[int(settings.layer)], False
    names = (f"layerwise_attention.scalar_parameters.{k}" for k in range(layers + 1))
    scalars = np.array([float(weights[name]) for name in names])
    is_sparse = settings.layer_transformation == "sparsemax"
    shares = sparsemax(scalars - scalars.max()) if is_sparse else softmax(scalars)
    return float(weights["layerwise_attention.gamma"]) * shares, bool(settings.layer_norm)


def sparsemax(values: np.ndarray) -> np.ndarray:
    """The nearest point of the simplex (Martins and Astudillo, 2016)."""
    thresholds = (np.sort(values)[::-1].cumsum() - 1) / np.arange(1, len(values) + 1)
    return (values - thresholds.max()).clip(min=0)
