"""int8 matrix products for scoring on a CPU: a scale for each token and for each output."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from fairseq_ext.nn.int8.kernels import Product, Quantized, load_kernels

_ANY_HEAD_SIZE = 64  # Only the attention kernel depends on it.


class Int8Linear(nn.Module):
    """A linear layer on oneDNN's int8 product.

    `gains` shrink the input's outlying dimensions, which would leave the others few of the 255
    levels, and the weights grow to match (SmoothQuant; Xiao et al., ICML 2023).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, gains: Tensor) -> None:
        super().__init__()
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.gains, self.bias = gains.contiguous(), bias.detach().contiguous()
        self.weight, self.scales = quantize_rows(weight.detach() / gains)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, shape = inputs.flatten(0, -2), (*inputs.shape[:-1], len(self.weight))
        if not len(rows):
            return inputs.new_zeros(shape)
        kernels = load_kernels(_ANY_HEAD_SIZE)
        if kernels is None:
            values, scales = quantize_rows(rows * self.gains)
            outputs = torch._int_mm(values, self.weight.T).float().mul_(scales[:, None])
            return outputs.mul_(self.scales).add_(self.bias).view(shape)
        rows = rows.float().contiguous()
        values, scales = torch.empty_like(rows, dtype=torch.int8), rows.new_empty(len(rows))
        quantized = Quantized(values.data_ptr(), scales.data_ptr())
        kernels.call("quantize", rows, self.gains, *rows.shape, quantized)
        sums = torch._int_mm(values, self.weight.T)
        tensors = (sums, scales, self.scales, self.bias)
        kernels.call("to_floats", Product(*(each.data_ptr() for each in tensors), *sums.shape))
        return sums.view(torch.float32).view(shape)


def quantize_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """int8 values, and the scale of each row."""
    scales = matrix.abs().amax(dim=1).clamp_(min=1e-12) / 127
    return (matrix / scales[:, None]).round_().to(torch.int8).contiguous(), scales


def smoothing_gains(input_peaks: Tensor, weight: Tensor) -> Tensor:
    """Share each dimension's range evenly between input and weights, damping only outliers."""
    ratios = input_peaks / weight.detach().abs().amax(dim=0).clamp(min=1e-6)
    return (ratios / ratios.median().clamp(min=1e-6)).clamp(min=1).rsqrt()


def record_input_peaks(
    layers: Iterable[nn.Module], run: Callable[[], object]
) -> dict[nn.Module, Tensor]:
    """The largest size of each input dimension of each of the layers that `run` calls."""
    peaks: dict[nn.Module, Tensor] = {}

    def record(linear: nn.Module, inputs: tuple[Tensor]) -> None:
        if inputs[0].numel():
            peak = inputs[0].flatten(0, -2).abs().amax(dim=0)
            peaks[linear] = torch.maximum(peak, peaks.get(linear, peak))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        run()
    return peaks


def int8_is_exact() -> bool:
    """Without VNNI, oneDNN adds products in 16 bits, which overflow."""
    extreme = torch.full((32, 64), 127, dtype=torch.int8)
    return bool((torch._int_mm(extreme, extreme.T) == 64 * 127**2).all())
