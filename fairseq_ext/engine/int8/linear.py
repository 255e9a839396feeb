"""int8 linear layers for scoring on a CPU: a scale for each token and for each output."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_ext.engine.int8.products import ZERO, PortableProduct, largest_weight
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.engine.kernels.weights import RUN, RUN_NORM, Linear, PackedLinear

# Adding this leaves the nearest integer in a float's lowest bits, faster than a conversion does.
_ROUNDER = 1.5 * 2**23


class InputRange(NamedTuple):
    """The mean of each dimension of a layer's input, and how far it strays from that."""

    means: Tensor
    peaks: Tensor


def quantize(weight: Tensor, bias: Tensor | None, inputs: InputRange) -> Linear:
    """A linear layer in int8.

    A few outlying dimensions of the input would leave the others few of the 255 levels. So the
    means are taken out, into the bias. Then gains shrink what still stands out, and the weights
    grow to match (SmoothQuant; Xiao et al., ICML 2023).
    """
    weight = weight.detach()
    smooth = _smoothing_gains if largest_weight() == 127 else _gains_for_coarse_weights
    gains = smooth(inputs.peaks, weight)
    smoothing = torch.stack([gains, -gains * inputs.means])  # A factor and an offset.
    bias = weight @ inputs.means + (0 if bias is None else bias.detach())
    scaled = weight / gains
    scales = _weight_scales(scaled)
    levels = scaled.div_(scales[:, None]).round_().to(torch.int8)
    return Linear.dense(levels, bias, scales, smoothing, _adds_in_16_bits())


class Int8Linear(nn.Module):
    """A quantized layer as a module, on our kernels or else on oneDNN's product."""

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        assert layer.scales is not None
        self.packed, self.bias = PackedLinear(layer), layer.bias
        self.weight = layer.weights.view(torch.int8)  # Models read its type.
        if load_kernels() is None:
            weight, scales = layer.int8_weight().contiguous(), layer.scales[: layer.outputs]
            self._portable = PortableProduct(weight, scales)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, shape = inputs.flatten(0, -2).float(), (*inputs.shape[:-1], self.packed.outputs)
        if not len(rows):
            return inputs.new_zeros(shape)
        if kernels := load_kernels():
            return kernels.linear(self.packed, rows.contiguous()).view(shape)
        return self._without_kernels(rows).view(shape)

    def _without_kernels(self, rows: Tensor) -> Tensor:
        smoothing, bias = self.packed.first.smoothing, self.bias
        assert smoothing is not None
        rows = torch.addcmul(smoothing[1], rows, smoothing[0])
        scales = _row_scales(rows, 127)[:, None]
        # A whole row of them, because torch vectorizes a loop with at most one repeated operand.
        rounders = torch.full_like(rows[0], _ROUNDER + ZERO)
        bits = torch.addcmul(rounders, rows, 1 / scales, out=rows).view(torch.int32)
        sums = self._portable(bits.to(torch.uint8))
        return torch.addcmul(bias[: self.packed.outputs], sums, scales, out=sums)


def _adds_in_16_bits() -> bool:
    kernels = load_kernels()
    return bool(kernels and kernels.build.adds_in_16_bits)


def _weight_scales(weight: Tensor) -> Tensor:
    """Return the step between the int8 levels of each output's weights.

    Where products are added in 16 bits, each sum's weights have a limit on their norm, and each
    pair of one sign may add up to 128. That gives finer steps than a limit on each weight would.
    """
    if not _adds_in_16_bits():
        return _row_scales(weight, largest_weight())
    runs = F.pad(weight, (0, -weight.shape[1] % (4 * RUN))).unflatten(1, (-1, RUN, 4))
    squares = runs.square().sum(2)
    norms = (squares[..., ::2] + squares[..., 1::2]).sqrt()
    pairs = runs[..., ::2] + runs[..., 1::2]
    by_size = torch.maximum(_row_scales(pairs.flatten(1), 127), _row_scales(weight, 127))
    return torch.maximum(by_size, _row_scales(norms.flatten(1), RUN_NORM))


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
