"""Which device to score on, and which number formats are fast there."""

import logging
from collections.abc import Callable

import torch

from fairseq_ext.engine.int8.products import largest_weight
from fairseq_ext.engine.linear import has_avx512
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.lists.scorer import PRECISIONS, ScoringOptions

logger = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

StoredDtype = Callable[[], torch.dtype]


def scoring_device(options: ScoringOptions) -> torch.device:
    """Return the device to score on, and check the options before a model is loaded."""
    check_known("precision", options.precision, PRECISIONS)
    return resolve_device(options.device)


def device_and_dtype(
    options: ScoringOptions, stored: StoredDtype | None = None
) -> tuple[torch.device, torch.dtype]:
    """How to load a pretrained model. `auto` is float32 on a CPU, and on a GPU what is `stored`."""
    device = scoring_device(options)
    if stored and options.precision == "auto" and device.type != "cpu":
        return device, stored()
    return device, DTYPES.get(options.precision, torch.float32)


def float_device_and_dtype(
    options: ScoringOptions, stored: StoredDtype | None = None
) -> tuple[torch.device, torch.dtype]:
    """Return the device and the precision for a model that has no int8 path."""
    if options.precision == "int8":
        logger.warning("This model has no int8 path, and runs in fp32.")
    return device_and_dtype(options, stored)


def merges_adapters(device: torch.device) -> bool:
    """Whether adapters are merged into their base model on this device.

    A CPU's kernels and int8 need plain layers. A GPU has more speed than memory to spare.
    """
    return device.type == "cpu"


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):  # torch asserts that it has CUDA.
        raise InputError(
            f"the device {name} is not available", "Use --device cpu, or cuda:N for a GPU"
        ) from None
    return device


def fast_precisions(device: torch.device) -> list[str]:
    """The formats that this hardware multiplies natively, the fastest first and fp32 last."""
    if device.type == "cuda":  # fp16 is as fast as bf16 and has three more bits.
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        native = {"fp16": True, "bf16": has_bf16}
    else:
        is_cpu = device.type == "cpu"
        native = {"int8": is_cpu and largest_weight() > 0, "bf16": is_cpu and has_avx512("bf16")}
    return [*(name for name, is_native in native.items() if is_native), "fp32"]
