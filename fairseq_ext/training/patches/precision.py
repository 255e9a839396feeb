"""`--bf16`, `--fp16` and `--amp`, on any device."""

import importlib.util
import inspect
from typing import Any

import torch
from fairseq import options
from fairseq import trainer as trainer_module
from fairseq.optim import AMPOptimizer
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from fairseq_ext.training.patches.wrapping import Function, around


def allow_bf16_without_a_tpu() -> None:
    """`--bf16` implies `--tpu`, which crashes without XLA. The rest of its bf16 works anywhere."""

    @around(options, "parse_args_and_arch")
    def parse(original: Function, *args: Any, **kwargs: Any) -> Any:
        parsed = original(*args, **kwargs)
        flags = parsed[0] if isinstance(parsed, tuple) else parsed
        if getattr(flags, "bf16", False) and importlib.util.find_spec("torch_xla") is None:
            flags.tpu = False
        return parsed


def allow_fp16_on_a_cpu() -> None:
    """fairseq files flat gradients under their GPU's number, and after an overflow it moves a
    norm of 0 to the GPU. With those two mended, its loss scaling runs as it does there.
    """

    class TrainersTorch:
        def __getattr__(self, name: str) -> Any:
            return getattr(torch, name)

        def tensor(self, *args: Any, **kwargs: Any) -> torch.Tensor:
            tensor = torch.tensor(*args, **kwargs)
            vars(tensor)["cuda"] = tensor.clone
            return tensor

    @around(Trainer, "_build_optimizer")
    def build(original: Function, trainer: Trainer) -> None:
        needs_mending = trainer.device.type == "cpu" and trainer.cfg.common.fp16
        trainer_module.torch = TrainersTorch() if needs_mending else torch
        trainer.cfg.common.fp16_no_flatten_grads |= needs_mending
        original(trainer)


def allow_amp_on_a_cpu() -> None:
    """fairseq casts and scales only for CUDA, so on a CPU `--amp` would do nothing."""

    @around(AMPOptimizer, "__init__")
    def build(original: Function, optimizer: AMPOptimizer, cfg: DictConfig, *args: Any) -> None:
        original(optimizer, cfg, *args)
        if next(optimizer.params).is_cpu:
            optimizer._grad_scaler = torch.amp.GradScaler("cpu", cfg.common.fp16_init_scale)

    @around(FairseqTask, "train_step")
    def step(original: Function, *args: Any, **kwargs: Any) -> Any:
        inputs = inspect.signature(original).bind(*args, **kwargs).arguments
        criterion, optimizer = inputs["criterion"], inputs["optimizer"]
        if isinstance(optimizer, AMPOptimizer) and next(optimizer.params).is_cpu:
            inputs["criterion"] = torch.autocast("cpu", torch.float16)(criterion.__call__)
        return original(**inputs)


def unscale_amp_gradients_once() -> None:
    """fairseq unscales for torch's optimizer and then steps its own wrapper of it. The scaler
    takes that for another optimizer, and divides the gradients by the loss scale again.
    """

    def step(self: AMPOptimizer) -> None:
        self.scaler.step(self.optimizer)
        self.scaler.update()

    AMPOptimizer.step = step
