"""What fairseq's commands tell a user."""

import sys
import warnings
from types import TracebackType

from hydra._internal import utils as hydra_utils

from fairseq_ext.errors import InputError


def report_bad_input_without_a_traceback() -> None:
    """fairseq's commands catch nothing, so a user's mistake would end in a page of stack."""
    default = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.filename):
            sys.stderr.write(f"error: {error}\n")
        elif isinstance(error, KeyboardInterrupt):
            sys.stderr.write("\nInterrupted. The same command goes on from the last checkpoint.\n")
        else:
            default(kind, error, trace)

    sys.excepthook = report
    # Under fairseq-hydra-train, hydra reports errors itself, and only these without a stack.
    vars(hydra_utils)["CompactHydraException"] = (hydra_utils.CompactHydraException, InputError)


def hide_warnings_meant_for_fairseq() -> None:
    """Every run starts with a screen of deprecations that only fairseq itself could act on."""
    for message in (
        r"hydra\.experimental\.",
        r"\s*The version_base parameter is not specified",
        r"\s*The strict flag in the compose API",
        r"\s*'config' is validated against ConfigStore",
        r"In 'config': Usage of deprecated keyword",
        r"'pin_memory' argument is set as true",
        r"torch.cuda.amp.GradScaler is enabled, but CUDA is not available",
        r"(User provided device_type of 'cuda', but )?CUDA is not available.* Disabling",
        r"Support for mismatched key_padding_mask and attn_mask",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"fairseq\.")
