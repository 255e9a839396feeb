"""Loading the build of the kernels that suits this CPU, and calling it."""

import ctypes
import logging
import os
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fairseq_ext.engine.kernels.builds import BUILDS, FOLDER, source_hash
from fairseq_ext.engine.kernels.steps import Attention, Linear, Step, to_c
from fairseq_ext.errors import check_known

logger = logging.getLogger(__name__)

VARIABLE = "FAIRSEQ_EXT_KERNELS"


class Kernels:
    """All tensors are contiguous, on the CPU, and in float32 or int64."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.build, self._library = name, BUILDS[name], ctypes.CDLL(str(path))
        self._library.source_hash.restype = ctypes.c_char_p
        self._structures: WeakKeyDictionary[Step, Any] = WeakKeyDictionary()
        self.lanes: int = self._library.lanes()
        self.has_bf16 = bool(torch.cpu.get_capabilities().get(self.build.bf16_needs or ""))

    def run(self, step: Step, inputs: Tensor, outputs: Tensor | None = None) -> Tensor:
        """[rows, inputs] -> [rows, outputs]. The two may be one tensor."""
        if outputs is None:
            outputs = inputs.new_empty(len(inputs), step.outputs)
        _check(inputs, len(outputs), step.first.inputs)
        _check(outputs, len(inputs), step.outputs)
        if len(inputs):
            self._call("run_step", step, inputs, len(inputs), outputs)
        return outputs

    def predict(self, steps: list[Step], states: Tensor, targets: Tensor, nodes: Tensor) -> Tensor:
        """log P(targets[i] | states[nodes[i]]). Each step has the next part of the vocabulary."""
        _check(states, len(states), steps[0].first.inputs)
        if not len(states):
            return states.new_zeros(0)
        nodes, order = nodes.sort()
        starts, targets = torch.searchsorted(nodes, torch.arange(len(states) + 1)), targets[order]
        picked, first_word = states.new_full([len(targets)], torch.nan), 0
        normalizers = states.new_empty(len(steps), len(states))
        for step, own in zip(steps, normalizers, strict=True):
            self._call(
                "predict", step, states, len(states), first_word, starts, targets, picked, own
            )
            first_word += step.outputs
        picked -= normalizers.double().logsumexp(0).float()[nodes]
        return torch.empty_like(picked).index_copy_(0, order, picked)

    def attend(self, attention: Attention, groups: Tensor, most_keys: int, out: Tensor) -> None:
        """A row of `groups` has its first query, their count, and its stem's start and length."""
        self._call("attend", attention, groups, len(groups), most_keys, out)

    def works(self) -> bool:
        """Whether it is built from today's source, may run here, and multiplies exactly."""
        if self._library.source_hash().decode() != source_hash() or not self._library.start():
            return False
        limit = self.build.largest_weight
        weight = (torch.arange(70 * 130) * 37 % (2 * limit + 1) - limit).view(70, 130).float()
        inputs = (torch.arange(40 * 130) * 11 % 251 - 125).view(40, 130).float()
        inputs[:, 0] = 127  # So each row's scale is 1.
        unchanged = torch.stack([torch.ones(130), torch.zeros(130)]).float()
        layers = [Linear.dense(weight.to(torch.int8), None, torch.ones(70), unchanged)]
        if self.has_bf16:
            layers.append(Linear.dense(weight.bfloat16(), None))
        expected = (inputs[:, None] * weight).sum(2)
        return all(torch.equal(self.run(Step(first=each), inputs), expected) for each in layers)

    def _call(self, name: str, layer: Step | Attention, *arguments: Any) -> None:
        function, threads = getattr(self._library, name), torch.get_num_threads()
        if not function(ctypes.byref(self._structure(layer)), *map(to_c, (*arguments, threads))):
            raise torch.OutOfMemoryError

    def _structure(self, layer: Step | Attention) -> ctypes.Structure:
        """A step's is kept until its weights move, as they do when they go to another process."""
        if isinstance(layer, Attention):
            return to_c(layer)
        address = to_c(layer.first.weights).value
        if self._structures.get(layer, (None,))[0] != address:
            self._structures[layer] = address, to_c(layer)
        return self._structures[layer][1]


def suitable_builds() -> list[str]:
    """Those that this CPU can run, the fastest first, unless a variable holds it back."""
    wanted = os.environ.get(VARIABLE)
    if wanted:
        check_known(f"value of {VARIABLE}", wanted, [*BUILDS, "none"])
    elif os.environ.get("ATEN_CPU_CAPABILITY") == "avx2":
        wanted = "avx2"
    cpu = torch.cpu.get_capabilities()
    names = [name for name, build in BUILDS.items() if all(map(cpu.get, build.needs))]
    return [name for name in names if wanted in (None, "", name)]


@cache
def load_kernels() -> Kernels | None:
    """None if no build is installed that works here. `fairseq-ext doctor` tells of that."""
    for name in suitable_builds():
        try:
            kernels = Kernels(name, FOLDER / f"{name}.abi3.so")
        except (OSError, AttributeError) as error:
            logger.debug("%s", error)
            continue
        with torch.device("cpu"):
            if kernels.works():
                return kernels
    return None


def required_kernels() -> Kernels:
    """For layers that were compiled because there are kernels."""
    kernels = load_kernels()
    assert kernels is not None
    return kernels


def _check(matrix: Tensor, *shape: int) -> None:
    """The kernels would read or write past a tensor of another shape."""
    if matrix.shape != shape or matrix.dtype != torch.float32 or not matrix.is_contiguous():
        raise ValueError(f"expected {shape} in float32, and got {matrix.shape} in {matrix.dtype}")
