"""`--bf16`, `--fp16` and `--amp`, on any device."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from fairseq import options
from fairseq.optim import AMPOptimizer
from fairseq.trainer import Trainer

from fairseq_ext.compat.wrapping import Function, around


def repair_precision() -> None:
    _allow_bf16_without_a_tpu()
    _allow_fp16_and_amp_on_a_cpu()
    _unscale_amp_gradients_once()


def _allow_bf16_without_a_tpu() -> None:
    """`--bf16` implies `--tpu`, which crashes without XLA. The rest of its bf16 works anywhere."""

    @around(options, "parse_args_and_arch")
    def parse(original: Function, *args: Any, **kwargs: Any) -> Any:
        parsed = original(*args, **kwargs)
        flags = parsed[0] if isinstance(parsed, tuple) else parsed
        if getattr(flags, "bf16", False) and importlib.util.find_spec("torch_xla") is None:
            flags.tpu = False
        return parsed


def _allow_fp16_and_amp_on_a_cpu() -> None:
    """Without CUDA, `--fp16` crashes at the start or at an overflow, and `--amp` does nothing."""

    def on_any_device(original: Function, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        common = trainer.cfg.common
        if trainer.device.type != "cpu" or not (common.fp16 or common.amp):
            return original(trainer, *args, **kwargs)
        common.fp16_no_flatten_grads = True  # Flat gradients are filed under their GPU's number.
        with _cuda_meaning_cpu():
            return original(trainer, *args, **kwargs)

    around(Trainer, "_build_optimizer")(on_any_device)
    around(Trainer, "train_step")(on_any_device)


@contextmanager
def _cuda_meaning_cpu() -> Iterator[None]:
    """fairseq's own loss scaling then runs, line for line as on a GPU."""
    with (
        patch.object(torch.Tensor, "cuda", torch.Tensor.cpu),
        patch.object(torch.cuda.amp, "autocast", partial(torch.autocast, "cpu", torch.float16)),
        patch.object(torch.cuda.amp, "GradScaler", partial(torch.amp.GradScaler, "cpu")),
    ):
        yield


def _unscale_amp_gradients_once() -> None:
    """fairseq unscales for torch's optimizer and then steps its own wrapper of it. The scaler
    takes that for another optimizer, and divides the gradients by the loss scale again.
    """

    def step(self: Any) -> None:
        self.scaler.step(self.optimizer)
        self.scaler.update()

    AMPOptimizer.step = step
