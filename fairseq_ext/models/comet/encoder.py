"""COMET's sentence embedding: a mix of an encoder's layers, pooled over the tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

from fairseq_ext.engine.batching import Ids, joined, padded_with_mask
from fairseq_ext.engine.encoder.fused import ENCODER_TYPES, PackedLayers, first_position
from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import check_known
from fairseq_ext.models.comet.checkpoint import CometSettings
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import NamedTensors

_EPSILON = 1e-12


class SentenceEncoder(nn.Module):
    def __init__(self, settings: CometSettings, weights: NamedTensors) -> None:
        super().__init__()
        check_known("pooling", settings.pool, ("avg", "max", "cls", "default"))
        config = pretrained.load_config(settings.pretrained_model)
        self.pool, self.is_packable = settings.pool, config.model_type in ENCODER_TYPES
        self.shares, self.standardizes = _layer_shares(settings, weights, config.num_hidden_layers)
        self.uses_pooler = settings.pool == "default" and settings.encoder_model in (
            "BERT",
            "RemBERT",
        )
        # The layers above the last one that counts need not run. XLM-R XL norms its last output.
        if self.is_packable:
            config.num_hidden_layers = max(1, int(np.flatnonzero(self.shares).max(initial=0)))
        files = {"config.json": config.to_json_string(use_diff=False)}
        self.model = pretrained.empty_model(
            AutoModel.from_config, files, add_pooling_layer=self.uses_pooler
        )
        own = {name: weights[f"encoder.model.{name}"].float() for name in self.model.state_dict()}
        self.model.load_state_dict(own, assign=True)

    def forward(self, rows: Sequence[Ids], second_segments: Sequence[int] | None = None) -> Tensor:
        """[rows, width] in float32. `second_segments` has where BERT's starts in each row."""
        device, packing = self.model.device, Packing.of_sequences([len(row) for row in rows])
        owners = np.arange(len(rows)).repeat(packing.lengths)
        positions = np.arange(len(packing)) - packing.starts[owners]
        segments = positions >= np.array(second_segments or packing.lengths)[owners]
        mix = _Mix(
            self.shares,
            self.standardizes,
            on_device(owners, device),
            on_device(packing.lengths, device),
        )
        if isinstance(stack := self.model.encoder, PackedLayers):
            columns = np.stack(
                [joined(rows), segments, positions + first_position(self.model.config)]
            )
            tokens, types, places = on_device(columns, device)[:, None]
            hidden = self.model.embeddings(
                input_ids=tokens, token_type_ids=types, position_ids=places
            )[0]
            mix.add(hidden)
            stack.forward_packing(hidden, packing, mix.add)
        else:
            ids, is_token = padded_with_mask(rows, self.model.config.pad_token_id, device)
            types = torch.zeros_like(ids).masked_scatter(
                is_token, on_device(segments.astype(int), device)
            )
            output = self.model(
                ids, is_token.long(), token_type_ids=types, output_hidden_states=True
            )
            for hidden in output.hidden_states:
                mix.add(hidden[is_token])
        return self._pool(mix, on_device(packing.starts, device))

    def _pool(self, mix: "_Mix", starts: Tensor) -> Tensor:
        if self.pool in ("cls", "default"):
            firsts = mix.total[starts]
            return (
                self.model.pooler(firsts[:, None].to(self.model.dtype)).float()
                if self.uses_pooler
                else firsts
            )
        pooled = mix.total.new_zeros(len(starts), mix.total.shape[1])
        if self.pool == "avg":
            return pooled.index_add_(0, mix.owners, mix.total) / mix.lengths[:, None]
        index = mix.owners[:, None].expand_as(mix.total)
        return pooled.scatter_reduce_(0, index, mix.total, "amax", include_self=False)


class _Mix:
    """The weighted sum of the layers so far, for packed tokens: [tokens, width]"""

    total: Tensor

    def __init__(
        self, shares: np.ndarray, standardizes: bool, owners: Tensor, lengths: Tensor
    ) -> None:
        self._shares, self._standardizes = iter(shares.tolist()), standardizes
        self.owners, self.lengths, self._is_empty = owners, lengths, True

    def add(self, hidden: Tensor) -> None:
        if self._is_empty:
            self.total, self._is_empty = torch.zeros_like(hidden, dtype=torch.float32), False
        if not (share := next(self._shares)):
            return
        hidden = hidden.float()
        if not self._standardizes:
            self.total.add_(hidden, alpha=share)
            return
        # Over all of a sentence's tokens and dimensions together.
        centred = hidden - self._sentence_means(hidden.mean(1))
        variances = self._sentence_means(
            torch.linalg.vector_norm(centred, dim=1) ** 2 / hidden.shape[1]
        )
        self.total.addcmul_(centred, (variances + _EPSILON).rsqrt(), value=share)

    def _sentence_means(self, values: Tensor) -> Tensor:
        """[tokens] -> [tokens, 1]"""
        sums = values.new_zeros(len(self.lengths)).index_add_(0, self.owners, values)
        return (sums / self.lengths)[self.owners, None]


def _layer_shares(
    settings: CometSettings, weights: NamedTensors, layers: int
) -> tuple[np.ndarray, bool]:
    """For the embeddings and each layer, and whether each is standardized first."""
    if settings.pool == "default":  # The encoder's own last output.
        return np.eye(layers + 1)[-1], False
    if settings.layer != "mix":
        return np.eye(layers + 1)[int(settings.layer)], False
    scalars = np.array(
        [float(weights[f"layerwise_attention.scalar_parameters.{k}"]) for k in range(layers + 1)]
    )
    scalars -= scalars.max()
    shares = (
        sparsemax(scalars)
        if settings.layer_transformation == "sparsemax"
        else np.exp(scalars) / np.exp(scalars).sum()
    )
    return float(weights["layerwise_attention.gamma"]) * shares, bool(settings.layer_norm)


def sparsemax(values: np.ndarray) -> np.ndarray:
    """The nearest point of the simplex (Martins and Astudillo, 2016)."""
    thresholds = (np.sort(values)[::-1].cumsum() - 1) / np.arange(1, len(values) + 1)
    return (values - thresholds.max()).clip(min=0)
