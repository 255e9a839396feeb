"""Loading the build of the kernels that suits this CPU, and calling it."""

import ctypes
import logging
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fairseq_ext.engine.kernels import structures
from fairseq_ext.engine.kernels.builds import BUILDS, FOLDER, source_hash
from fairseq_ext.engine.kernels.structures import address
from fairseq_ext.engine.kernels.weights import Linear, PackedLinear
from fairseq_ext.errors import check_known

logger = logging.getLogger(__name__)

VARIABLE = "FAIRSEQ_EXT_KERNELS"


class _Declared(NamedTuple):
    """A layer's structure, with the tensors that it points into and where they were then."""

    structure: structures.FusedLinear
    tensors: list[Tensor]
    addresses: list[int]


class Kernels:
    """One build of the library. Each call checks the shapes of its tensors."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.build, self._library = name, BUILDS[name], ctypes.CDLL(str(path))
        for function_name, signature in structures.FUNCTIONS.items():
            function = getattr(self._library, function_name)
            function.restype, function.argtypes = signature
        self._declared: WeakKeyDictionary[PackedLinear, _Declared] = WeakKeyDictionary()
        self.lanes: int = self._library.lanes()
        self.has_bf16 = bool(torch.cpu.get_capabilities().get(self.build.bf16_needs or ""))

    def linear(self, layer: PackedLinear, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        """Apply a layer: [rows, inputs] -> [rows, outputs].

        A `residual` is updated in place, and returned.
        """
        rows, width = inputs.shape[0], layer.outputs
        outputs = inputs.new_empty(rows, width) if residual is None else residual
        arguments = (address(inputs, rows, layer.first.inputs), rows, address(outputs, rows, width))
        if rows:
            self.call("run_linear", self._structure(layer), *arguments, residual is not None)
        return outputs

    def predict(
        self, tiles: Sequence[PackedLinear], states: Tensor, wanted: structures.Wanted
    ) -> None:
        """Fill in the wanted log-probabilities from an output layer, given as tiles of words."""
        rows, first = states.shape[0], tiles[0].first
        fits = (tile.first.inputs == first.inputs and not tile.second for tile in tiles)
        if not all(fits) or any(tile.outputs != first.outputs for tile in tiles[:-1]):
            raise ValueError("the tiles of an output layer must be single layers of one shape")
        own = [ctypes.pointer(self._structure(tile)) for tile in tiles]
        pointers = (ctypes.POINTER(structures.FusedLinear) * len(own))(*own)
        inputs = address(states, rows, first.inputs)
        if rows:
            self.call("predict", pointers, len(tiles), inputs, rows, wanted)

    def call(self, name: str, *arguments: Any) -> None:
        """Call a C function of the library, with as many threads as torch has."""
        if not getattr(self._library, name)(*arguments, torch.get_num_threads()):
            raise torch.OutOfMemoryError

    def works(self) -> bool:
        """Whether the library is built from this source, may run here, and multiplies exactly."""
        if self._library.source_hash().decode() != source_hash() or not self._library.start():
            return False
        limit = self.build.largest_weight
        weight = (torch.arange(70 * 130) * 37 % (2 * limit + 1) - limit).view(70, 130).float()
        inputs = (torch.arange(40 * 130) * 11 % 41 - 20).view(40, 130).float()
        inputs[:, 0] = 127  # So each row's scale is 1.
        unchanged = torch.stack([torch.ones(130), torch.zeros(130)]).float()
        layers = [
            Linear.dense(
                weight.to(torch.int8), None, torch.ones(70), unchanged, self.build.adds_in_16_bits
            )
        ]
        if self.has_bf16:
            layers.append(Linear.dense(weight.bfloat16(), None))
        expected = (inputs[:, None] * weight).sum(2)
        return all(torch.equal(self.linear(PackedLinear(x), inputs), expected) for x in layers)

    def _structure(self, layer: PackedLinear) -> structures.FusedLinear:
        """Return a layer's C structure, which is cached until any of its tensors moves.

        Tensors move when they are shared with another process.
        """
        known = self._declared.get(layer)
        if known is None or known.addresses != list(map(Tensor.data_ptr, known.tensors)):
            tensors = layer.tensors()
            known = _Declared(
                layer.to_c(self.build.adds_in_16_bits), tensors, list(map(Tensor.data_ptr, tensors))
            )
            self._declared[layer] = known
        return known.structure


def suitable_builds() -> list[str]:
    """Return the names of the builds that this CPU can run, the fastest first.

    FAIRSEQ_EXT_KERNELS or ATEN_CPU_CAPABILITY may narrow the choice.
    """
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
    """Load the fastest installed build that works here, or return None if there is none.

    `fairseq-ext doctor` reports that case.
    """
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
    """Return the kernels, which must exist because a layer has been packed for them."""
    kernels = load_kernels()
    assert kernels is not None
    return kernels
