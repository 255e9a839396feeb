"""Training in several processes, on GPUs or CPUs."""

import logging
import os
import sys
from importlib import import_module
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils
from fairseq.models import distributed_fairseq_model
from fairseq.trainer import Trainer
from omegaconf import DictConfig
from torch.nn.parallel import DistributedDataParallel

from fairseq_ext.errors import InputError
from fairseq_ext.training.patches.stopping import TRAINING_PROGRAM
from fairseq_ext.training.patches.wrapping import Function, around

logger = logging.getLogger(__name__)


def start_ranks_on_any_device() -> None:
    """fairseq heeds torchrun only on a node with several GPUs. Elsewhere each process would train
    alone, and overwrite the others' checkpoints.
    """

    @around(distributed_utils, "call_main")
    def call_main(original: Function, cfg: DictConfig, main: Function, **kwargs: Any) -> Any:
        ranks = cfg.distributed_training
        if main.__module__ == "fairseq_cli.validate":
            if ranks.distributed_world_size > 1:  # It would crash on a short shard's empty batch.
                logger.warning("fairseq-validate runs in one process")
            ranks.distributed_world_size, ranks.distributed_init_method = 1, None
        else:
            if getattr(sys.modules[main.__module__].__spec__, "name", None) == TRAINING_PROGRAM:
                # Under `python -m`, a spawned rank would run a copy that patches cannot reach.
                main = import_module(TRAINING_PROGRAM).main
            _follow_torchrun(cfg)
            _choose_backend(cfg)
            _check_ranks_can_start(ranks)
        return original(cfg, main, **kwargs)


def start_ranks_in_sbatch_without_srun() -> None:
    """In any SLURM job, fairseq takes itself for one of srun's tasks, and reads how many there
    are. A command in the batch script itself is alone, and has to spawn a process for each GPU.
    """

    @around(distributed_utils, "_infer_slurm_init")
    def infer(original: Function, ranks: DictConfig, *args: Any) -> bool:
        if "SLURM_JOB_NODELIST" not in os.environ or "SLURM_STEP_NODELIST" in os.environ:
            return original(ranks, *args)
        if ranks.distributed_world_size > (gpus := torch.cuda.device_count()):
            raise InputError(
                f"--distributed-world-size is {ranks.distributed_world_size}, but this node has "
                f"{gpus} GPUs",
                "Start the command with srun, or lower it",
            )
        distributed_utils._infer_single_node_init(ranks)
        return True


def join_ranks_that_hydra_left_apart() -> None:
    """fairseq-hydra-train imports a plugin only after `call_main`."""

    @around(Trainer, "__init__")
    def build(
        original: Function, trainer: Trainer, cfg: DictConfig, *args: Any, **kwargs: Any
    ) -> None:
        is_apart = isinstance(cfg, DictConfig) and not torch.distributed.is_initialized()
        if is_apart and _follow_torchrun(cfg):
            _choose_backend(cfg)
            device = cfg.distributed_training.device_id
            distributed_utils.distributed_main(device, lambda _: None, cfg, {})
        original(trainer, cfg, *args, **kwargs)


def _follow_torchrun(cfg: DictConfig) -> bool:
    """Take the rank that torchrun gave this process, and say whether it did give one."""
    ranks = cfg.distributed_training
    size = int(os.environ["WORLD_SIZE"]) if torch.distributed.is_torchelastic_launched() else 1
    if size == 1 or ranks.distributed_init_method is not None or cfg.common.tpu:
        return False
    ranks.distributed_init_method, ranks.distributed_no_spawn = "env://", True
    ranks.distributed_world_size, ranks.distributed_rank = size, int(os.environ["RANK"])
    ranks.device_id = int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1)
    return True


def _choose_backend(cfg: DictConfig) -> None:
    on_cpu = cfg.common.cpu or not torch.cuda.is_available()
    if on_cpu and cfg.distributed_training.distributed_backend == "nccl":
        cfg.distributed_training.distributed_backend = "gloo"


def _check_ranks_can_start(ranks: DictConfig) -> None:
    """fairseq spawns a process for each GPU: without one it fails an assertion or does nothing."""
    size = ranks.distributed_world_size
    is_started = ranks.distributed_no_spawn and ranks.distributed_init_method is not None
    if size > 1 and not (is_started or ranks.tpu or torch.cuda.is_available()):
        raise InputError(
            f"--distributed-world-size is {size}, but there is no GPU",
            f"On CPUs, put `torchrun --nproc-per-node {size} --no-python` before the command",
        )


def allow_c10d_on_cpus() -> None:
    """fairseq always names a GPU to torch's DDP, which refuses that for a model on the CPU."""

    def wrap(module: torch.nn.Module, **options: Any) -> DistributedDataParallel:
        if next(module.parameters()).is_cpu:
            options |= {"device_ids": None, "output_device": None}
        return DistributedDataParallel(module, **options)

    distributed_fairseq_model.DistributedDataParallel = wrap


def count_real_batches_beside_a_dummy() -> None:
    """If a rank's last batch of an update is a dummy, fairseq counts none of that rank's items
    but keeps their gradients. Only a rank without a real batch needs a dummy to take part.
    """

    @around(Trainer, "train_step")
    def step(
        original: Function, trainer: Trainer, samples: list[dict], *args: Any, **kw: Any
    ) -> Any:
        if not (trainer.is_fsdp or trainer.tpu):  # There, every batch communicates.
            samples = [s for s in samples if s is not None and len(s)] or samples[:1]
        return original(trainer, samples, *args, **kw)
