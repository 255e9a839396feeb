"""Lowering the precision of a translation or language model's linear layers, for scoring."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from fairseq_ext.engine.calibration_lists import CALIBRATION_LISTS, CHECK_LISTS
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear, record_input_ranges
from fairseq_ext.engine.onednn_product import linear
from fairseq_ext.engine.output_layer import Tile
from fairseq_ext.engine.packing import round_up_rows
from fairseq_ext.engine.precision import DTYPES, fast_precisions
from fairseq_ext.lists.nbest import NBestList

logger = logging.getLogger(__name__)

# The most that a precision may move the log-probabilities of the check lists, as a root mean
# square in nats. docs/performance.md says how that relates to the error on real lists.
MAX_ERROR = 0.25
_NARROWEST = 256  # In a narrower model, converting the numbers costs what the products gain.


class SideBySide(nn.Module):
    """Linear layers with one input. At a lower precision they become one product."""

    def __init__(self, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts: Sequence[Any] = tuple(parts)  # Not as children: they are replaced together.

    @property
    def weight(self) -> Tensor:
        return torch.cat([part.weight for part in self.parts])

    @property
    def bias(self) -> Tensor | None:
        return None if self.parts[0].bias is None else torch.cat([p.bias for p in self.parts])

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = [part(inputs) for part in self.parts]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)


class _HalfLinear(nn.Module):
    """Its output has the precision of its input, so it fits into a float32 model."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = weight.to(dtype).contiguous()
        self.bias = None if bias is None else bias.to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).to(self.weight.dtype)
        outputs = linear(round_up_rows(rows), self.weight, self.bias)[: len(rows)]
        return outputs.view(*inputs.shape[:-1], len(self.weight)).to(inputs.dtype)


@torch.no_grad()
def lower_precision(
    model: nn.Module | None,
    precision: str,
    score: Callable[[Sequence[NBestList]], list[np.ndarray]],
) -> str:
    """Apply `auto` or `int8` to a float32 model in place, and say what it came to.

    `score` runs the model, which is None if it has no layers that can be replaced.
    """
    if precision not in ("auto", "int8"):
        return precision  # The model was loaded in it.
    kinds = (nn.Linear, Conv1D, SideBySide, Tile)
    layers = {n: m for n, m in model.named_modules() if isinstance(m, kinds)} if model else {}
    if model is None or not layers:
        return "fp32"
    first = _weight(next(iter(layers.values())))
    # fp16 is left out: T5's activations overflow it, on some texts and not on others.
    native = [name for name in fast_precisions(first.device) if name in ("int8", "bf16")]
    if precision == "int8" and "int8" not in native:
        logger.warning("This device has no int8 product, so this model runs in fp32.")
        return "fp32"
    if precision == "auto" and (not native or first.shape[1] < _NARROWEST):
        return "fp32"

    expected = _centred(score(CHECK_LISTS))
    # A layer that does not run stays as it is: an idle expert, or one that a sparse product reads.
    ranges = record_input_ranges(layers.values(), lambda: score(CALIBRATION_LISTS))
    layers = {path: layer for path, layer in layers.items() if layer in ranges}
    # Outliers gather in the features of a feed-forward block, so its second layer may need floats.
    trials = [("int8", "int8"), ("int8", "bf16" if "bf16" in native else "fp32")]
    trials = trials * ("int8" in native) + [("bf16", "bf16")] * ("bf16" in native)
    for name, for_contracting in trials[: None if precision == "auto" else 2]:
        for path, layer in layers.items():
            outputs, inputs = _weight(layer).shape
            contracts = inputs > 2 * outputs and not isinstance(layer, Tile)
            lowered = _lowered(layer, for_contracting if contracts else name, ranges[layer])
            model.set_submodule(path, lowered)
        if (error := _error(score, expected)) <= MAX_ERROR:
            return name
    if precision == "int8" and error < np.inf:
        logger.warning("int8 moves this model's log-probabilities by about %.2f nats.", error)
        return precision
    for path, layer in layers.items():
        model.set_submodule(path, layer)
    return "fp32"


def _lowered(layer: Any, precision: str, inputs: InputRange) -> nn.Module:
    weight = _weight(layer)
    if precision == "int8":
        return Int8Linear(weight, layer.bias, inputs)
    return layer if precision == "fp32" else _HalfLinear(weight, layer.bias, DTYPES[precision])


def _weight(layer: Any) -> Tensor:
    """[outputs, inputs]"""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def _error(score: Callable[[Sequence[NBestList]], list[np.ndarray]], expected: np.ndarray) -> float:
    try:
        return float(np.sqrt(np.mean((_centred(score(CHECK_LISTS)) - expected) ** 2)))
    except (RuntimeError, ValueError, AttributeError):  # The model reads a layer's weights itself.
        return np.inf


def _centred(scores: list[np.ndarray]) -> np.ndarray:
    """Less each list's mean, which changes no pick."""
    return np.concatenate([row - row.mean() for row in scores])
