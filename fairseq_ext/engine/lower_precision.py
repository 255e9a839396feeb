"""Converting a model's linear layers to a lower precision, as far as its scores allow."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from fairseq_ext.engine.calibration_lists import CALIBRATION_LISTS, CHECK_LISTS
from fairseq_ext.engine.int8.linear import Int8Linear, quantize, record_input_ranges
from fairseq_ext.engine.kernels.weights import Linear
from fairseq_ext.engine.linear import CastingProduct, Product, Slot, weight_of
from fairseq_ext.engine.precision import DTYPES, fast_precisions
from fairseq_ext.engine.prepared import Prepared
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

    def describe(self, error: float) -> str:
        return f"{error:.0%} of their spread" if self.is_relative else f"{error:.2f}"


# In nats. fp16 is left out: T5's activations overflow it, on some texts and not on others.
LOG_PROBABILITIES = Tolerance(0.25, False, ("int8", MOSTLY_INT8, "bf16"), narrowest=256)


@dataclass(frozen=True)
class _Outcome:
    """The last trial of a search, with its error and what it made of each layer that it changed."""

    trial: str
    error: float
    layers: dict[int, Linear | str]  # By its number: quantized, or the name of a float format.
    is_lasting: bool = True  # Not if a trial failed, which may have been for lack of memory.


@dataclass(frozen=True)
class _Model:
    layers: dict[Slot, Any]  # As they were loaded.
    score: Score
    choose_backend: Callable[[], None]


@torch.no_grad()
@on_trial_texts()
def lower_precision(
    model_name: str,
    slots: Iterable[Slot],
    precision: str,
    score: Score,
    tolerance: Tolerance = LOG_PROBABILITIES,
    choose_backend: Callable[[], None] = lambda: None,
) -> str:
    """Replace the layers in `slots` by ones of this precision, and say what `auto` came to.

    `choose_backend` is called whenever they have changed, and may move the model to our kernels.
    So each trial is measured as it would run.
    """
    layers = {slot: getattr(*slot) for slot in slots}
    if not layers:  # Each has an adapter.
        return "fp32" if precision in ("auto", "int8") else precision
    first = weight_of(next(iter(layers.values())))
    if precision == "auto" and first.dtype != torch.float32:  # As its checkpoint has it.
        precision = next(name for name, dtype in DTYPES.items() if dtype == first.dtype)
    elif precision == "auto" and first.shape[1] < tolerance.narrowest:
        precision = "fp32"
    if DTYPES.get(precision) != first.dtype:  # Otherwise the model was loaded in it.
        model = _Model(layers, score, choose_backend)
        precision = _choose(model, precision, fast_precisions(first.device), tolerance)
    choose_backend()
    logger.info("%s: running in %s on %s", model_name, precision, first.device)
    return precision


def _choose(model: _Model, precision: str, native: list[str], tolerance: Tolerance) -> str:
    """Take the first trial that is accurate. A precision that was asked for is taken anyway."""
    wanted = native if precision == "auto" else {precision} & {*native, *DTYPES}
    trials = [trial for trial in tolerance.trials if trial.split()[0] in wanted]
    if not trials:
        if precision != "auto":
            logger.warning("This device has no %s product, so the model runs in fp32.", precision)
        return "fp32"

    layers, expected, entry = model.layers, _centred(model.score(CHECK_LISTS)), None
    if weight_of(next(iter(layers.values()))).is_cpu:  # On a GPU the search takes a moment.
        known_by = (_fingerprint(layers.values(), expected), precision, trials, native, tolerance)
        entry = Prepared(known_by, [_Outcome, Linear])
    outcome = entry and entry.load()
    if not outcome:
        outcome = _search(model, trials, native, expected, tolerance)
        is_taken = outcome.error <= tolerance.limit or precision != "auto"
        if not (is_taken and np.isfinite(outcome.error)):
            outcome = _Outcome("fp32", 0.0, {}, outcome.is_lasting)
        if entry and outcome.is_lasting:
            entry.save(outcome)
    _convert(layers, outcome.layers)
    name = outcome.trial.split()[0]
    if outcome.error > tolerance.limit:
        amount = tolerance.describe(outcome.error)
        logger.warning("%s moves this model's scores by %s, more than `auto` allows.", name, amount)
    return name


def _search(
    model: _Model, trials: list[str], native: list[str], expected: np.ndarray, tolerance: Tolerance
) -> _Outcome:
    layers, score = model.layers, model.score
    # A layer that does not run stays as it is: an idle expert, or one that a sparse product reads.
    ranges = record_input_ranges(layers.values(), lambda: score(CALIBRATION_LISTS))
    used = {number: layer for number, layer in enumerate(layers.values()) if layer in ranges}
    quantized = cache(lambda layer: quantize(weight_of(layer), layer.bias, ranges[layer]))
    errors: list[float] = []
    for trial in trials:
        changes: dict[int, Linear | str] = {}
        for number, layer in used.items():
            if trial == MOSTLY_INT8 and _contracts(layer):
                changes[number] = "bf16" if "bf16" in native else "fp32"
            else:
                changes[number] = quantized(layer) if trial.startswith("int8") else trial
        _convert(layers, changes)
        model.choose_backend()
        errors.append(error := _error(score, expected, tolerance))
        if error <= tolerance.limit:
            break
        logger.info("%s moves this model's scores by %s", trial, tolerance.describe(error))
    return _Outcome(trial, error, changes, bool(np.isfinite(errors).all()))


def _fingerprint(layers: Iterable[Any], scores: np.ndarray) -> str:
    """Fingerprint a model: each layer by one product, and all else through its scores."""
    digest = hashlib.sha256(scores.tobytes())
    for layer in layers:
        weight = weight_of(layer)
        probe = torch.arange(weight.shape[1]).sin().to(weight.dtype)
        digest.update(F.linear(probe, weight, layer.bias).float().numpy().tobytes())
    return digest.hexdigest()


def _convert(layers: dict[Slot, Any], changes: dict[int, Linear | str]) -> None:
    for number, (slot, layer) in enumerate(layers.items()):
        setattr(*slot, _converted(layer, changes.get(number, "fp32"), slot))


def _converted(layer: Any, precision: Linear | str, slot: Slot) -> nn.Module:
    if isinstance(precision, Linear):
        return Int8Linear(precision)
    if precision == "fp32":
        return layer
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
