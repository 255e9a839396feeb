"""`--max-save-rate`: the state that a resume needs is written only as often as it is worth."""

import copy
import math
from typing import Any
from weakref import WeakKeyDictionary

from fairseq import checkpoint_utils
from fairseq.data import EpochBatchIterator
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from fairseq_ext.training.patches.stopping import is_stopping
from fairseq_ext.training.patches.wrapping import Function, around

_MOST_SECONDS_AT_RISK = 15 * 60
_BYTES_OF_A_LEARNING_WEIGHT = 12  # With Adam's two moments.


def limit_the_rate_of_saving() -> None:
    """fairseq saves by the count of updates, however fast they come, and always all of its state.

    A save that comes too soon writes only the best checkpoints and the epochs', without the
    optimizer's state. The time is fairseq's own, on which all ranks agree.
    """
    saved_at: WeakKeyDictionary[Trainer, float] = WeakKeyDictionary()

    @around(checkpoint_utils, "save_checkpoint")
    def save(
        original: Function, cfg: DictConfig, trainer: Trainer, batches: Any, *args: Any
    ) -> str | None:
        rate = getattr(getattr(trainer.task, "cfg", None), "max_save_rate", None)
        if rate is None:
            return original(cfg, trainer, batches, *args)
        now = trainer.cumulative_training_time()
        seconds = now - saved_at.get(trainer, trainer._previous_training_time)
        is_due = seconds >= _MOST_SECONDS_AT_RISK or 1e6 * rate * seconds >= _size(trainer)
        if is_due or _is_last(trainer, batches):
            saved_at[trainer] = now
            return original(cfg, trainer, batches, *args)

        lean = copy.deepcopy(cfg)
        lean.no_last_checkpoints, lean.save_interval_updates = True, 0
        own = trainer.cfg.checkpoint
        before, own.no_save_optimizer_state = own.no_save_optimizer_state, True
        try:
            return original(lean, trainer, batches, *args)
        finally:
            own.no_save_optimizer_state = before


def _size(trainer: Trainer) -> int:
    """Estimate the bytes of a whole checkpoint."""
    return sum(
        weight.numel() * _BYTES_OF_A_LEARNING_WEIGHT if weight.requires_grad else weight.nbytes
        for weight in trainer.get_model().parameters()
    )


def _is_last(trainer: Trainer, batches: EpochBatchIterator) -> bool:
    """Whether the training may end with this save."""
    limits = trainer.cfg.optimization
    is_last_epoch = batches.epoch >= (limits.max_epoch or math.inf)
    return (
        is_stopping()
        or trainer.get_num_updates() >= (limits.max_update or math.inf)
        or 0 < limits.stop_time_hours * 3600 < trainer.cumulative_training_time()
        or (batches.end_of_epoch() and (is_last_epoch or trainer.get_lr() <= limits.stop_min_lr))
    )
