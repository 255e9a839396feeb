"""A pretended CUDA device: code takes a GPU's branches, and the CPU computes real numbers.

It fails as a GPU does on tensors of two devices in one operation, on NumPy for a device's tensor,
on CUDA in a forked child, and on more bytes than the card has. docs/cluster.md has its limits.
"""

import os
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction
from torch.utils import checkpoint

from tests.forking import ENVIRONMENT
from tests.gpu.pretended.card import DEVICE, Card
from tests.gpu.pretended.operations import CudaRules

_STARTUP = Path(__file__).parent / "startup"
# Every Python process that starts with these variables has a pretended device of its own.
IN_EVERY_PROCESS = {
    "PYTHONPATH": os.pathsep.join([str(_STARTUP), ENVIRONMENT["PYTHONPATH"]]),
    "CUDA_VISIBLE_DEVICES": "0",
}
_FOR_GOOD = ExitStack()


@contextmanager
def pretended_cuda(**properties):
    """Yield the `Card` that is `cuda:0` meanwhile."""
    card = Card(**properties)
    rules = CudaRules(card)
    with ExitStack() as stack:
        for owner, name, value in (*_cuda_module(card), *_beyond_the_mode(rules)):
            stack.enter_context(patch.object(owner, name, value))
        with rules:
            yield card


def pretend_for_good():
    """For the rest of this process. It can be a forked command's `prepare`."""
    _FOR_GOOD.enter_context(pretended_cuda())


def _cuda_module(card):
    """Replacements for what `torch.cuda` asks of the driver."""

    def started(answer):
        def call(*_, **__):
            card.start()
            return answer()

        return call

    def properties():
        major, minor = card.capability
        return SimpleNamespace(
            name="pretended",
            total_memory=card.capacity,
            major=major,
            minor=minor,
            # An H100's, in kHz and bits. By them transformers chooses how to run experts.
            memory_clock_rate=2_619_000,
            memory_bus_width=5120,
        )

    event = SimpleNamespace(synchronize=card.start)
    stream = SimpleNamespace(record_event=lambda: event, synchronize=card.start)
    with_the_driver = {
        "_lazy_init": lambda: None,
        "synchronize": lambda: None,
        "set_device": lambda: None,
        "set_rng_state": lambda: None,  # The host's generator draws the card's numbers too.
        "get_rng_state": lambda: torch.zeros(16, dtype=torch.uint8),
        "device": nullcontext,
        "current_device": lambda: 0,
        "current_stream": lambda: stream,
        "get_device_properties": properties,
        "is_bf16_supported": lambda: card.capability >= (8, 0),
        "mem_get_info": lambda: (card.capacity - card.used, card.capacity),
        "reset_peak_memory_stats": card.reset_peak,
    }
    without = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "_is_in_bad_fork": card.is_in_bad_fork,
        "is_current_stream_capturing": lambda: False,
        "memory_allocated": lambda *_: card.used,
        "max_memory_allocated": lambda *_: card.peak,
    }
    for name, answer in with_the_driver.items():
        yield torch.cuda, name, started(answer)
    for name, function in without.items():
        yield torch.cuda, name, function
    yield torch.backends.cuda, "is_flash_attention_available", lambda: True


def _beyond_the_mode(rules):
    """Replacements for what a mode does not reach: threads, the backward pass, and saved files."""
    card, run_thread = rules.card, threading.Thread._bootstrap_inner
    run_backward, own_backward = torch.autograd._engine_run_backward, BackwardCFunction.apply

    def thread(self):
        with rules:
            run_thread(self)

    def backward(*args, **kwargs):
        with rules:
            return run_backward(*args, **kwargs)

    def apply(self, *gradients):
        """Those that torch's C++ has made are not yet listed on the card."""
        return own_backward(self, *(rules.place(gradients) if card.used else gradients))

    def tag(storage):
        return str(DEVICE) if card.holds(storage) else None

    def restore(storage, location):
        return card.take(storage) if location.startswith("cuda") else None

    yield threading.Thread, "_bootstrap_inner", thread
    yield torch.autograd, "_engine_run_backward", backward
    yield BackwardCFunction, "apply", apply
    # It notes a tensor's device from within an operation, where the mode is off.
    checks = {"default": lambda tensor: (tensor.shape, tensor.dtype), "none": lambda _: None}
    yield checkpoint, "_allowed_determinism_checks_to_fns", checks
    locations = [(0, tag, restore), *torch.serialization._package_registry]
    yield torch.serialization, "_package_registry", locations
