"""The structures and functions of c/, declared for ctypes. Names and order are those in C."""

from ctypes import POINTER, Structure, c_char_p, c_float, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Linear(Structure):
    _fields_ = [
        *_fields(c_int64, "format inputs outputs int32s"),
        *_fields(c_void_p, "weights bias scales smoothing corrections"),
    ]


class Norm(Structure):
    _fields_ = [*_fields(c_void_p, "weight bias"), ("epsilon", c_float), ("centres", c_int64)]


class FusedLinear(Structure):
    _fields_ = [
        ("before", Norm),
        ("first", Linear),
        ("activation", c_int64),
        ("second", Linear),
        ("after", Norm),
    ]


class Wanted(Structure):
    _fields_ = [
        *_fields(c_void_p, "starts targets of_targets"),
        ("best_count", c_int64),
        *_fields(c_void_p, "best_words of_best of_all"),
    ]


class Attention(Structure):
    _fields_ = [
        *_fields(c_void_p, "queries keys values"),
        *_fields(c_int64, "query_stride key_stride heads size"),
        ("scale", c_float),
        *_fields(c_void_p, "parents last_descendants paths"),
        ("path_length", c_int64),
        ("bias", c_void_p),
        ("reach", c_int64),
        *_fields(c_void_p, "query_positions key_positions"),
    ]


class Matrix(Structure):
    _fields_ = [("data", c_void_p), *_fields(c_int64, "rows columns row_step column_step")]


class Sparse(Structure):
    _fields_ = [("rows", c_int64), *_fields(c_void_p, "starts columns values")]


class ShortAttention(Structure):
    _fields_ = [
        *_fields(c_int64, "rows heads size length query_stride key_stride"),
        *_fields(c_void_p, "queries keys values key_rows mask weights"),
        ("scale", c_float),
    ]


class Gradients(Structure):
    _fields_ = _fields(c_void_p, "outputs queries keys values mask")


# The result and the arguments of each.
FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "source_hash": (c_char_p, []),
    "lanes": (c_int64, []),
    "start": (c_int64, []),
    "run_linear": (c_int64, [POINTER(FusedLinear), c_void_p, c_int64, c_void_p, c_int64, c_int64]),
    "predict": (
        c_int64,
        [POINTER(POINTER(FusedLinear)), c_int64, c_void_p, c_int64, POINTER(Wanted), c_int64],
    ),
    "attend": (c_int64, [POINTER(Attention), c_void_p, c_int64, c_int64, c_void_p, c_int64]),
    "multiply_in_int8": (c_int64, [POINTER(Matrix), POINTER(Matrix), c_void_p, c_int64]),
    "find_positive": (c_int64, [c_void_p, c_int64, c_int64, POINTER(Sparse), c_int64]),
    "attend_short": (c_int64, [POINTER(ShortAttention), c_void_p, POINTER(Gradients), c_int64]),
    "multiply_sparse": (
        c_int64,
        [c_int64, POINTER(Sparse), POINTER(Matrix), POINTER(Matrix), c_int64],
    ),
}


def address(tensor: Tensor | None, *shape: int, dtype: torch.dtype = torch.float32) -> int:
    """Return a tensor's address, after checking its shape, its type and its layout.

    The kernels would run past a tensor of another shape or type. The address holds only while the
    tensor lives, and until it moves to shared memory.
    """
    if tensor is None or tensor.shape != shape or tensor.dtype != dtype:
        found = "nothing" if tensor is None else f"{tuple(tensor.shape)} in {tensor.dtype}"
        raise ValueError(f"the kernels expected {shape} in {dtype}, and got {found}")
    if not (tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError("the kernels read only contiguous tensors on the CPU")
    return tensor.data_ptr()
