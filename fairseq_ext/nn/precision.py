"""Which device to score on, and which number formats are fast there."""

import torch

from fairseq_ext.errors import InputError
from fairseq_ext.rerank.scorer import PRECISIONS, ScoringOptions

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def scoring_device(options: ScoringOptions) -> torch.device:
    """Checks the options too, before a model is loaded under them."""
    if options.precision not in PRECISIONS:
        raise InputError(
            f"unknown precision {options.precision!r}", f"Choose from {', '.join(PRECISIONS)}"
        )
    return resolve_device(options.device)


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
        return ["fp16", *["bf16"] * has_bf16, "fp32"]
    has = dict(torch.cpu.get_capabilities()) if device.type == "cpu" else {}
    native = {"int8": has.get("avx512_vnni"), "bf16": has.get("avx512_bf16"), "fp32": True}
    return [name for name, is_native in native.items() if is_native]
