"""Lowering the precision of an encoder's layers, as far as the scores on top of it allow."""

import copy
import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairseq_ext.engine.calibration_lists import CALIBRATION_LISTS, CHECK_LISTS
from fairseq_ext.engine.encoder.fused import FusedEncoder
from fairseq_ext.engine.int8.encoder import quantize_stack
from fairseq_ext.engine.int8.linear import record_input_ranges
from fairseq_ext.engine.precision import DTYPES, check_int8, fast_precisions
from fairseq_ext.lists.nbest import NBestList

logger = logging.getLogger(__name__)

Score = Callable[[Sequence[NBestList]], Tensor]  # [hypotheses], list after list


@torch.no_grad()
def lower_encoder_precision(
    encoder: PreTrainedModel, precision: str, score: Score, *, fused: bool, max_noise: float
) -> str:
    """Change a float32 encoder with stock layers in place, and say what `auto` came to.

    Embeddings and whatever reads the encoder stay in float32: they are cheap, and errors there
    count. `max_noise` is relative to the spread of the scores within a list.
    """
    native, stock = fast_precisions(encoder.device), encoder.encoder
    check_int8(precision, native)
    *candidates, last = native if precision == "auto" else [precision]
    expected = _check_scores(score) if candidates else None
    for name in (*candidates, last):
        encoder.encoder = stock
        encoder.encoder = _convert(stock, name, score, fused)
        if expected is None or name == last:
            break
        noise = (_check_scores(score) - expected).norm() / expected.norm()
        if noise <= max_noise:
            break
        logger.info(
            "%s would move this model's scores by %.0f%% of their spread", name, 100 * noise
        )
    return name


def _convert(stack: nn.Module, precision: str, score: Score, fused: bool) -> nn.Module:
    if precision == "int8":
        linears = [module for module in stack.modules() if isinstance(module, nn.Linear)]
        ranges = record_input_ranges(linears, lambda: score(CALIBRATION_LISTS))
        return quantize_stack(stack, ranges, fused=fused)
    if precision != "fp32":
        stack = copy.deepcopy(stack).to(DTYPES[precision])
    return FusedEncoder(stack) if fused else stack


def _check_scores(score: Score) -> Tensor:
    """Less each list's mean, which changes no pick."""
    rows = score(CHECK_LISTS).split([len(nbest.hypotheses) for nbest in CHECK_LISTS])
    return torch.cat([row - row.mean() for row in rows])
