"""int8 linear layers for scoring on a CPU: a scale for each token and for each output."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_ext.engine.int8.kernels import Quantized, Sums, load_kernels
from fairseq_ext.engine.int8.products import ZERO, PortableProduct, has_vnni, largest_weight

_ANY_HEAD_SIZE = 64  # Only the attention kernel depends on it.
# Adding this leaves the nearest integer in a float's lowest bits, faster than a conversion does.
_ROUNDER = 1.5 * 2**23


class InputRange(NamedTuple):
    """For each dimension of a layer's input: its mean, and how far from that it strays."""

    means: Tensor
    peaks: Tensor


class Int8Linear(nn.Module):
    """A linear layer on oneDNN's int8 product.

    A few outlying dimensions of the input would leave the others few of the 255 levels. So the
    means are taken out, into the bias. Then gains shrink what still stands out, and the weights
    grow to match (SmoothQuant; Xiao et al., ICML 2023).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, inputs: InputRange) -> None:
        super().__init__()
        weight = weight.detach()
        smooth = _smoothing_gains if largest_weight() == 127 else _gains_for_coarse_weights
        gains = smooth(inputs.peaks, weight)
        self.smoothing = torch.stack([gains, -gains * inputs.means])  # A factor and an offset.
        self.bias = weight @ inputs.means + (0 if bias is None else bias.detach())
        scaled = weight / gains
        self.scales = _row_scales(scaled, largest_weight())
        self.weight = (scaled / self.scales[:, None]).round_().to(torch.int8).contiguous()
        self._portable = None if has_vnni() else PortableProduct(self.weight, self.scales)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, shape = inputs.flatten(0, -2), (*inputs.shape[:-1], len(self.weight))
        if not len(rows):
            return inputs.new_zeros(shape)
        kernels = None if self._portable else load_kernels(_ANY_HEAD_SIZE)
        if kernels is None:
            return self._without_kernels(rows).view(shape)
        rows = rows.float().contiguous()
        values, scales = torch.empty_like(rows, dtype=torch.int8), rows.new_empty(len(rows))
        quantized = Quantized(values.data_ptr(), scales.data_ptr())
        kernels.call("quantize", rows, self.smoothing, *rows.shape, quantized)
        sums = torch._int_mm(values, self.weight.T)
        kernels.call("to_floats", Sums.of(sums, scales, self.scales, self.bias))
        return sums.view(torch.float32).view(shape)

    def _without_kernels(self, rows: Tensor) -> Tensor:
        rows = torch.addcmul(self.smoothing[1], rows, self.smoothing[0])
        scales = _row_scales(rows, 127)[:, None]
        # A whole row of them, because torch vectorizes a loop with at most one repeated operand.
        rounders = torch.full_like(rows[0], _ROUNDER + (ZERO if self._portable else 0))
        bits = torch.addcmul(rounders, rows, 1 / scales, out=rows).view(torch.int32)
        if self._portable is None:
            sums = torch._int_mm(bits.to(torch.int8), self.weight.T) * self.scales
        else:
            sums = self._portable(bits.to(torch.uint8))
        return torch.addcmul(self.bias, sums, scales, out=sums)


def _row_scales(matrix: Tensor, largest: int) -> Tensor:
    return torch.maximum(matrix.amax(1), -matrix.amin(1)).clamp_(min=1e-12) / largest


def _smoothing_gains(input_peaks: Tensor, weight: Tensor) -> Tensor:
    """Share each dimension's range evenly between input and weights, damping only outliers."""
    ratios = input_peaks / weight.abs().amax(dim=0).clamp(min=1e-6)
    return (ratios / ratios.median().clamp(min=1e-6)).clamp(min=1).rsqrt()


def _gains_for_coarse_weights(input_peaks: Tensor, weight: Tensor) -> Tensor:
    """Weights of 7 bits take less of the range, and their own outlying columns shrink too."""
    in_levels = weight / _row_scales(weight, 1)[:, None]
    column_sizes = in_levels.square_().square_().mean(dim=0).pow(0.25).clamp(min=1e-6)
    ratios = input_peaks**0.4 / column_sizes**0.6
    return (ratios / ratios.median().clamp(min=1e-6)).clamp(min=0.25).reciprocal()


def record_input_ranges(
    layers: Iterable[nn.Module], run: Callable[[], object]
) -> dict[nn.Module, InputRange]:
    """The range of the inputs of each of the layers that `run` calls."""
    seen: dict[nn.Module, list[Tensor]] = {}

    def record(linear: nn.Module, inputs: tuple[Tensor]) -> None:
        if inputs[0].numel():
            rows = inputs[0].flatten(0, -2)
            counts = torch.full_like(rows[0], len(rows))
            summary = torch.stack([rows.sum(0), counts, rows.amin(0), rows.amax(0)])
            seen.setdefault(linear, []).append(summary)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        run()
    ranges = {}
    for layer, summaries in seen.items():
        sums, counts, lowest, highest = torch.stack(summaries, dim=1)
        means = sums.sum(0) / counts.sum(0)
        ranges[layer] = InputRange(means, (highest.amax(0) - means).maximum(means - lowest.amin(0)))
    return ranges
