"""Every repair to fairseq itself, each with its reason."""

import functools
import importlib.util
import sys
import warnings
from types import TracebackType
from typing import Any

import torch
from fairseq import options
from fairseq.distributed import utils as distributed_utils
from hydra._internal import utils as hydra_utils

from fairseq_ext.errors import InputError
from fairseq_ext.nn.checkpoint import allow_fairseq_globals


@functools.cache
def repair_fairseq() -> None:
    _load_checkpoints_safely()
    _allow_bf16_without_a_tpu()
    _report_bad_input_without_a_traceback()
    _hide_warnings_meant_for_fairseq()


def _load_checkpoints_safely() -> None:
    """Since 2.6, torch unpickles only listed classes, and fairseq lists none of those it stores.

    The placeholder is part of a resumed state on its way to the other ranks.
    """
    allow_fairseq_globals()
    torch.serialization.add_safe_globals([distributed_utils._TensorPlaceholder])


def _allow_bf16_without_a_tpu() -> None:
    """`--bf16` implies `--tpu`, which crashes without XLA. The rest of its bf16 works anywhere."""
    parse = options.parse_args_and_arch

    @functools.wraps(parse)
    def parse_args_and_arch(*args: Any, **kwargs: Any) -> Any:
        parsed = parse(*args, **kwargs)
        flags = parsed[0] if isinstance(parsed, tuple) else parsed
        if getattr(flags, "bf16", False) and importlib.util.find_spec("torch_xla") is None:
            flags.tpu = False
        return parsed

    options.parse_args_and_arch = parse_args_and_arch


def _report_bad_input_without_a_traceback() -> None:
    """fairseq's commands catch nothing, so a user's mistake would end in a page of stack."""
    default = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if isinstance(error, InputError):
            sys.stderr.write(f"error: {error}\n")
        else:
            default(kind, error, trace)

    sys.excepthook = report
    # Under fairseq-hydra-train, hydra reports errors itself, and only these without a stack.
    vars(hydra_utils)["CompactHydraException"] = (hydra_utils.CompactHydraException, InputError)


def _hide_warnings_meant_for_fairseq() -> None:
    """Every run starts with a screen of deprecations that only fairseq itself could act on."""
    for message in (
        r"hydra\.experimental\.",
        r"\s*The version_base parameter is not specified",
        r"\s*The strict flag in the compose API",
        r"\s*'config' is validated against ConfigStore",
        r"In 'config': Usage of deprecated keyword",
        r"'pin_memory' argument is set as true",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"fairseq\.")
