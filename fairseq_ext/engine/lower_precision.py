"""Converting a model's linear layers to a lower precision, as far as its scores allow."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fairseq_ext.engine.calibration_lists import CALIBRATION_LISTS, CHECK_LISTS
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear, record_input_ranges
from fairseq_ext.engine.linear import CastingProduct, Product, Slot, weight_of
from fairseq_ext.engine.precision import DTYPES, fast_precisions
from fairseq_ext.engine.tokens import on_trial_texts
from fairseq_ext.lists.nbest import NBestList

logger = logging.getLogger(__name__)

Score = Callable[[Sequence[NBestList]], list[np.ndarray]]  # Runs the model, as `Scorer.score` does.
# Outliers gather in the features of a feed-forward block, so its second layer may need floats.
MOSTLY_INT8 = "int8 with some floats"


@dataclass(frozen=True)
class Tolerance:
    """How far a precision may move a model's scores on the check lists, and which are tried.

    The error is a root mean square. If it is relative, that is to the spread within a list.
    """

    limit: float
    is_relative: bool = True
    trials: tuple[str, ...] = ("int8", "fp16", "bf16")
    narrowest: int = 0  # In a narrower model, converting the numbers costs what the products gain.


# In nats. fp16 is left out: T5's activations overflow it, on some texts and not on others.
LOG_PROBABILITIES = Tolerance(0.25, False, ("int8", MOSTLY_INT8, "bf16"), narrowest=256)


@torch.no_grad()
@on_trial_texts()
def lower_precision(
    model_name: str,
    slots: Iterable[Slot],
    precision: str,
    score: Score,
    tolerance: Tolerance = LOG_PROBABILITIES,
) -> str:
    """Replace the layers in `slots` by ones of this precision, and say what `auto` came to."""
    layers = {slot: getattr(*slot) for slot in slots}
    first = weight_of(next(iter(layers.values())))
    if precision == "auto" and first.dtype != torch.float32:  # As its checkpoint has it.
        precision = next(name for name, dtype in DTYPES.items() if dtype == first.dtype)
    elif precision == "auto" and first.shape[1] < tolerance.narrowest:
        precision = "fp32"
    if DTYPES.get(precision) != first.dtype:  # Otherwise the model was loaded in it.
        precision = _search(layers, precision, fast_precisions(first.device), score, tolerance)
    logger.info("%s: scoring in %s on %s", model_name, precision, first.device)
    return precision


def _search(
    layers: dict[Slot, Any], precision: str, native: list[str], score: Score, tolerance: Tolerance
) -> str:
    """Take the first trial that is accurate. A precision that was asked for is taken anyway."""
    wanted = native if precision == "auto" else {precision} & {*native, *DTYPES}
    trials = [trial for trial in tolerance.trials if trial.split()[0] in wanted]
    if not trials:
        if precision != "auto":
            logger.warning("This device has no %s product, so the model runs in fp32.", precision)
        return "fp32"

    expected = _centred(score(CHECK_LISTS))
    # A layer that does not run stays as it is: an idle expert, or one that a sparse product reads.
    ranges = record_input_ranges(layers.values(), lambda: score(CALIBRATION_LISTS))
    layers = {slot: layer for slot, layer in layers.items() if layer in ranges}
    for trial in trials:
        name = trial.split()[0]
        for slot, layer in layers.items():
            is_spared = trial == MOSTLY_INT8 and _contracts(layer)
            own = ("bf16" if "bf16" in native else "fp32") if is_spared else name
            setattr(*slot, _converted(layer, own, ranges[layer], slot))
        if (error := _error(score, expected, tolerance)) <= tolerance.limit:
            return name
        amount = f"{error:.0%} of their spread" if tolerance.is_relative else f"{error:.2f}"
        logger.info("%s moves this model's scores by %s", trial, amount)
    if precision != "auto" and np.isfinite(error):
        logger.warning("%s moves this model's scores by %s, more than `auto` allows.", name, amount)
        return name
    for slot, layer in layers.items():
        setattr(*slot, layer)
    return "fp32"


def _converted(layer: Any, precision: str, inputs: InputRange, slot: Slot) -> nn.Module:
    if precision == "fp32":
        return layer
    if precision == "int8":
        return Int8Linear(weight_of(layer), layer.bias, inputs)
    dtype = DTYPES[precision]
    in_stock_model = isinstance(slot.owner, nn.Module)
    if not weight_of(layer).is_cpu:
        return CastingProduct(layer, dtype, casts_back=in_stock_model)
    bias = None if layer.bias is None else layer.bias.to(dtype)
    return Product(weight_of(layer).to(dtype).contiguous(), bias, casts_back=in_stock_model)


def _contracts(layer: nn.Module) -> bool:
    """Whether it is a feed-forward block's second layer. A `Product` is a tile of the output."""
    outputs, inputs = weight_of(layer).shape
    return inputs > 2 * outputs and not isinstance(layer, Product)


def _error(score: Score, expected: np.ndarray, tolerance: Tolerance) -> float:
    try:
        difference = _centred(score(CHECK_LISTS)) - expected
    except (RuntimeError, ValueError, AttributeError):  # It overflows, or reads a weight itself.
        return np.inf
    unit = float(np.linalg.norm(expected)) if tolerance.is_relative else len(expected) ** 0.5
    return float(np.linalg.norm(difference)) / (unit or 1)


def _centred(scores: list[np.ndarray]) -> np.ndarray:
    """The scores less each list's mean, which changes no pick."""
    return np.concatenate([row - row.mean() for row in scores])
