"""Tasks whose checkpoints hold all that it takes to build their model again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Optional

from fairseq.criterions import FairseqCriterion
from fairseq.data import EpochBatchIterator, FairseqDataset
from fairseq.dataclass import FairseqDataclass
from fairseq.logging.meters import MetersDict
from fairseq.models import MODEL_REGISTRY, BaseFairseqModel
from fairseq.tasks import TASK_REGISTRY, FairseqTask
from fairseq.utils import split_paths
from omegaconf import II, MISSING, DictConfig

from fairseq_ext.engine.attention import without_cudnn_attention
from fairseq_ext.engine.linear import int8_products
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training import checkpoint, flag
from fairseq_ext.training.early_stopping import EarlyStopping
from fairseq_ext.training.patches.stopping import request_stop

logger = logging.getLogger(__name__)

Sample = dict[str, Any]  # A batch, as a dataset's `collater` makes it.
Log = dict[str, Any]  # The numbers that a criterion logs for a batch.
_SHARDING = "--ddp-backend fully_sharded joins all weights into one, so it takes no frozen weights"
_NO_SHARDING = "Use --ddp-backend c10d; --lora-rank and --gradient-checkpointing save memory"


@dataclass
class RestoringTaskConfig(FairseqDataclass):
    data: str = flag(MISSING, "the folder with the splits")
    save_dir: str = II("checkpoint.save_dir")
    restore_file: str = II("checkpoint.restore_file")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")
    continue_once: Optional[str] = II("checkpoint.continue_once")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")
    maximize_best_checkpoint_metric: bool = II("checkpoint.maximize_best_checkpoint_metric")
    ddp_backend: Any = II("oc.select:distributed_training.ddp_backend,null")
    train_subset: str = II("dataset.train_subset")
    early_stop_metric: Optional[str] = flag(
        None, "a key of the validation log (default: --best-checkpoint-metric)"
    )
    early_stop_min_delta: Optional[float] = flag(
        None, "a validation improves only if it beats the best by more (0.001)"
    )
    early_stop_patience: Optional[int] = flag(
        None, "stop after this many validations without improving (3)"
    )
    early_stop_threshold: Optional[float] = flag(None, "stop once the metric is this good")
    max_save_rate: Optional[float] = flag(
        None, "in MB/s; saves that come faster skip checkpoint_last.pt and the optimizer's state"
    )
    int8_products: bool = flag(
        False, "in float32 on a CPU with VNNI, multiply an update's large matrices in int8"
    )


@dataclass
class SelfContainedTaskConfig(RestoringTaskConfig):
    cache_dir: Optional[str] = flag(
        None, "where prepared data is kept (default: ~/.cache/fairseq_ext)"
    )


def require_task(task: FairseqTask, name: str, choice: str) -> None:
    if not isinstance(task, TASK_REGISTRY[name]):
        raise InputError(f"{choice} is for another task", f"Use --task {name}")


class SelfContainedTask(FairseqTask):
    """fairseq builds a model before it restores one, which would need the pretrained files for
    ever. So a model is built from the description in the checkpoint that is about to be restored.
    """

    early_stopping: EarlyStopping | None = None
    criteria: tuple[str, ...] = ()  # Those that suit it, if only some do.

    def __init__(self, cfg: RestoringTaskConfig) -> None:
        super().__init__(cfg)
        if cfg.max_save_rate is not None:
            check_range("--max-save-rate", cfg.max_save_rate, 0)
        self._is_sharded = str(cfg.ddp_backend) == "fully_sharded"
        if self._is_sharded and find_spec("fairscale") is None:
            raise InputError(
                f"{_SHARDING}. It also needs fairscale, which is missing", _NO_SHARDING
            )

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> BaseFairseqModel:
        tasks = {arch: getattr(model, "task_name", "") for arch, model in MODEL_REGISTRY.items()}
        known = [arch for arch, task in tasks.items() if TASK_REGISTRY.get(task) is type(self)]
        _check_suits("--arch", cfg._name, known)
        self.model = super().build_model(cfg, from_checkpoint)
        if not from_checkpoint:
            self.check_sharding(is_frozen=not all(p.requires_grad for p in self.model.parameters()))
        return self.model

    def check_sharding(self, *, is_frozen: bool) -> None:
        if self._is_sharded and is_frozen:
            raise InputError(f"{_SHARDING}, and this model has some", _NO_SHARDING)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        with without_cudnn_attention(), int8_products(self.cfg.int8_products):
            return super().train_step(*args, **kwargs)

    def valid_step(self, *args: Any, **kwargs: Any) -> Any:
        with without_cudnn_attention():
            return super().valid_step(*args, **kwargs)

    def build_criterion(self, cfg: DictConfig, from_checkpoint: bool = False) -> FairseqCriterion:
        _check_suits("--criterion", cfg._name, self.criteria or [cfg._name])
        return super().build_criterion(cfg, from_checkpoint)

    def build_described_model(
        self, kind: str, build: Callable[[checkpoint.Description | None], BaseFairseqModel]
    ) -> BaseFairseqModel:
        """Build a model, and keep its description for the checkpoints.

        `build` gets the stored description, or None in a new run. Its model describes itself.
        """
        stored = self.state.state_dict.get(checkpoint.DESCRIPTION_KEY)
        if stored is not None:  # fairseq is loading a checkpoint, as in fairseq-validate.
            model = build(checkpoint.check_description(stored, "the checkpoint", kind))
        elif path := self._checkpoint_to_restore():
            logger.info("building the model that %s describes", path)
            state = checkpoint.read_checkpoint(path)
            model = build(checkpoint.checkpoint_description(state, path, kind))
            if path == self.cfg.finetune_from_model:
                model.upgrade_state_dict(state["model"])
            checkpoint.check_weights(model, state["model"], path)
        else:
            model = build(None)
        description = checkpoint.describe(kind, model.description())
        self.state.merge_state_dict({checkpoint.DESCRIPTION_KEY: description})
        return model

    def get_batch_iterator(
        self, dataset: FairseqDataset, *args: Any, **kwargs: Any
    ) -> EpochBatchIterator:
        iterator = super().get_batch_iterator(dataset, *args, **kwargs)
        if dataset not in self.dataset_to_epoch_iter:
            # It serves one epoch. Persistent workers would pile up until a garbage collection,
            # which then stalls training for five seconds on each of them.
            iterator.persistent_workers = False
        return iterator

    def data_folder(self, split: str, epoch: int) -> str:
        """Find a split's folder. Of DATA1:DATA2, training alternates; validation takes DATA1."""
        folders = [self.cfg.data] if Path(self.cfg.data).is_dir() else split_paths(self.cfg.data)
        return folders[(epoch - 1) % len(folders) if split == self.cfg.train_subset else 0]

    def check_metrics(self, maximize: dict[str, bool]) -> None:
        """Check the flags that name a metric, and set up early stopping.

        `maximize` has the logged keys. fairseq would fail late, or keep the worst model.
        """
        name = self.cfg.best_checkpoint_metric
        if name not in maximize:
            raise InputError(
                f"--best-checkpoint-metric {name} is not logged",
                f"Choose from {', '.join(maximize)}",
            )
        if maximize[name] != self.cfg.maximize_best_checkpoint_metric:
            raise InputError(
                f"the best checkpoint would be the one with the worst {name}",
                f"{'Add' if maximize[name] else 'Remove'} --maximize-best-checkpoint-metric",
            )
        self.early_stopping = EarlyStopping.from_flags(self.cfg, maximize)

    def post_validate(self, model: BaseFairseqModel, stats: Log, meters: MetersDict) -> None:
        stopping = self.early_stopping
        if stopping and (reason := stopping.judge(stats)):
            logger.info("stopping early: %s", reason)
            request_stop()

    def get_checkpoint_dict(self) -> dict[str, Any]:
        """fairseq hands this to `set_checkpoint_dict` on a resume, but not when fine-tuning."""
        stopping = self.early_stopping
        return {type(self).__name__: {"early_stopping": stopping.state()}} if stopping else {}

    def set_checkpoint_dict(self, state: dict[str, Any]) -> None:
        if self.early_stopping:
            self.early_stopping.restore(state["early_stopping"])

    def _checkpoint_to_restore(self) -> str | None:
        """The file that fairseq's `load_checkpoint` will choose."""
        cfg = self.cfg
        if cfg.restore_file != "checkpoint_last.pt":
            path = cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix}.pt")
            if Path(path).exists():
                return path
            logger.warning("--restore-file %s does not exist: training starts anew", path)
            return None
        last = Path(cfg.save_dir) / f"checkpoint_last{cfg.checkpoint_suffix}.pt"
        return str(last) if last.exists() else cfg.continue_once or cfg.finetune_from_model


def _check_suits(option: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(
            f"{option} {name} does not suit this task", f"Use {option} {' or '.join(sorted(known))}"
        )
