"""A model's linear layers, computed through `linear`. Weights and their names stay as they are."""

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from fairseq_ext.engine.onednn_product import linear
from fairseq_ext.engine.packing import round_up_rows


class _Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return _project(inputs, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, inputs: Tensor) -> Tensor:
        return _project(inputs, self.weight.T, self.bias)


def use_onednn(model: nn.Module) -> None:
    faster = {nn.Linear: _Linear, Conv1D: _Conv1D}
    for module in model.modules():
        module.__class__ = faster.get(type(module), type(module))


def _project(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = linear(round_up_rows(rows), weight, bias)
    if len(outputs) > len(rows):  # The gradient of even a whole slice is a copy.
        outputs = outputs[: len(rows)]
    return outputs.view(*inputs.shape[:-1], len(weight))
