"""Compiles kernels.c for this CPU, which takes about half a second, and calls it."""

import ctypes
import functools
import logging
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from torch import Tensor

logger = logging.getLogger(__name__)

# Not -ffast-math: it would fold the rounding trick away, and switch denormals off for the process.
_FLAGS = (
    "-O3 -march=native -mprefer-vector-width=512 -fopenmp -fno-math-errno -fno-trapping-math "
    "-fno-strict-aliasing -shared -fPIC"
)


class Sums(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("sums", "row_scales", "column_scales", "bias")),
        *((name, ctypes.c_int64) for name in ("rows", "columns")),
    ]

    @classmethod
    def of(cls, sums: Tensor, *scales_and_bias: Tensor) -> "Sums":
        """It points at the tensors, which the caller has to keep alive."""
        return cls(*(tensor.data_ptr() for tensor in (sums, *scales_and_bias)), *sums.shape)


class Quantized(ctypes.Structure):
    _fields_ = [("values", ctypes.c_void_p), ("scales", ctypes.c_void_p)]


class Kernels:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def call(self, name: str, *arguments: Tensor | int | float | ctypes.Structure) -> None:
        """Tensors must be contiguous, on the CPU, and of the types that the C function names."""
        getattr(self._library, name)(*map(_to_c, arguments))


@functools.cache
def load_kernels(head_size: int) -> Kernels | None:
    """None on a machine where they do not compile."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    source = Path(__file__).with_suffix(".c")
    try:
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/kernels.so"
            command = [*compiler, *_FLAGS.split(), f"-DHEAD_SIZE={head_size}", str(source)]
            subprocess.run([*command, "-o", library, "-lm"], check=True, capture_output=True)
            return Kernels(ctypes.CDLL(library))
    except (OSError, subprocess.CalledProcessError) as error:
        logger.debug("%s: %s", error, getattr(error, "stderr", ""))
        logger.info("int8 is faster on a machine that has GCC")
        return None


def _to_c(argument: object) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    return ctypes.c_float(argument) if isinstance(argument, float) else argument
