"""Lowering the precision of a reranker's encoder layers, as far as its scores allow."""

import copy
import logging

import torch
from torch import Tensor

from fairseq_ext.nn.calibration_lists import CALIBRATION_LISTS, CHECK_LISTS
from fairseq_ext.nn.encoder.fused import FusedEncoder
from fairseq_ext.nn.int8.encoder import quantize_stack
from fairseq_ext.nn.int8.linear import record_input_peaks
from fairseq_ext.nn.precision import DTYPES, check_int8, fast_precisions
from fairseq_ext.rerankers.encoder.network import EncoderReranker

logger = logging.getLogger(__name__)

# Noise of this size, relative to the spread of scores within a list, costs about 1% of a
# reranker's gain: it scales the correlation with quality by 1 / sqrt(1 + noise^2).
MAX_NOISE = 0.15


@torch.no_grad()
def set_precision(network: EncoderReranker, precision: str, *, fused: bool) -> str:
    """Change a float32 network with stock layers in place, and say what `auto` came to.

    Embeddings, joint layers and the head stay in float32: they are cheap, and errors there count.
    """
    device = network.head.dense.weight.device
    native = fast_precisions(device)
    check_int8(precision, native)
    stock = network.encoder.encoder
    *candidates, last = native if precision == "auto" else [precision]
    expected = _check_scores(network) if candidates else None
    for name in (*candidates, last):
        network.encoder.encoder = stock
        network.encoder.encoder = _convert(network, name, fused)
        if expected is None or name == last:
            break
        noise = (_check_scores(network) - expected).norm() / expected.norm()
        if noise <= MAX_NOISE:
            break
        logger.info(
            "%s would move this model's scores by %.0f%% of their spread", name, 100 * noise
        )
    return name


def _convert(network: EncoderReranker, precision: str, fused: bool) -> torch.nn.Module:
    stack = network.encoder.encoder
    if precision == "int8":
        batch = network.layout.collate(network.layout.tokenize(CALIBRATION_LISTS))
        linears = [module for module in stack.modules() if isinstance(module, torch.nn.Linear)]
        return quantize_stack(
            stack, record_input_peaks(linears, lambda: network(batch)), fused=fused
        )
    if precision != "fp32":
        stack = copy.deepcopy(stack).to(DTYPES[precision])
    return FusedEncoder(stack) if fused else stack


def _check_scores(network: EncoderReranker) -> Tensor:
    """Less each list's mean, which changes no pick."""
    batch = network.layout.collate(network.layout.tokenize(CHECK_LISTS))
    return torch.cat([row - row.mean() for row in network(batch).split(batch.sizes)])
