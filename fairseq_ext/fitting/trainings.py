"""The steps that train models. Each ends in a folder under OUT/models, which is a feature."""

import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import drafted, remove
from fairseq_ext.fitting import scratch_translator
from fairseq_ext.fitting.data import MadeFile, Split
from fairseq_ext.fitting.fairseq_train import OutOfGpuMemory, run_fairseq_train
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.models import FAMILIES
from fairseq_ext.models.identity import fairseq_task
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.training.reranking.split import NBestSplit

logger = logging.getLogger(__name__)

_KL = "--task nbest_reranking --criterion kl_divergence_reranking --target-dist-norm minmax"
_NGRAM = "--arch ngram_reranker --temperature 0.25 --optimizer adam --lr 0.001 --batch-size 64"
_BY_MEMORY = "--arch memory_reranker --temperature 0.25 --optimizer adam --lr 0.003 --batch-size 64"
# So t5-small can be resumed from a checkpoint of at most five minutes ago.
SPARING_THE_DISK = ["--max-save-rate", "2"]
BY_MEMORY, _FEWEST_MATCHED, _MEMORY_EPOCHS = "by_memory", 200, 10
REVERSE = "reverse"
_PAIRS_FOR_A_REVERSE, _REVERSE_EPOCHS, _MOST_REVERSE_UPDATES = 4000, 16, 3000
START_SECONDS, LABELS_A_SECOND = 18, 8000


class Trained(NamedTuple):
    """A model to train: its steps, its feature, and the pretrained model that it starts from."""

    steps: list[Step]
    feature: FeatureSpec
    origin: str = ""
    writes: bool = False  # Whether its own translations are a route.
    stands_in: bool = False  # Whether it is only there to take the decoder's part.
    # For a writer: the step that trains it further on a split's pairs, into a folder.
    train_further: Callable[[Split, Path], Step] | None = None
    rank: int | None = None  # Of its adapters, if it lies over the one base. The base itself has 0.
    title: str = "Train the light rerankers"  # Its line of the plan.
    is_neural_judge: bool = False  # Whether it only scores, and is no light reranker.


@dataclass(frozen=True)
class Trainings:
    settings: FitSettings
    train: Split
    valid: Split
    remembers: bool = False  # Whether the pairs are kept as a translation memory.

    def memory_reranker(self, first: list[Step]) -> list[Trained]:
        """Return the memory's reranker, if there are enough lists. They must have their matches."""
        if not (self.remembers and "ngram" in FAMILIES and self.train.lists >= _FEWEST_MATCHED):
            return []
        title = "Train the reranker that reads the memory"
        step = self._light_step(title, BY_MEMORY, _BY_MEMORY.split(), epochs=_MEMORY_EPOCHS)
        return [Trained([*first, step], FeatureSpec("reranker", str(step.output), name=BY_MEMORY))]

    def ngram(self, name: str = "ngram") -> Trained:
        title = "Train the n-gram reranker" + ("" if name == "ngram" else f" {name}")
        step = self._light_step(title, name, _NGRAM.split(), epochs=5)
        return Trained([step], FeatureSpec("reranker", str(step.output), name=name))

    def _light_step(self, title: str, name: str, own_flags: list[str], epochs: int) -> Step:
        """A training on the CPU. On the user's lists, their validation lists choose the epoch."""
        settings, target, train = self.settings, self.settings.target, self.train
        metric = "bleu" if target.name == "bleu+chrf" else target.name  # Its labels are cheaper.
        flags = [*self.list_flags(metric), *own_flags, "--max-epoch", str(epochs)]
        inputs, kept = train.files.paths + settings.target_identity[0], "checkpoint_last.pt"
        if isinstance(train.files, MadeFile):
            flags.append("--disable-validation")
        else:
            inputs, kept = inputs + self.valid.files.paths, "checkpoint_best.pt"
            flags += ["--best-checkpoint-metric", metric]
            if target.higher_is_better:
                flags.append("--maximize-best-checkpoint-metric")
        output, updates = settings.space.models / name, epochs * math.ceil(train.lists / 64)

        def make(unfinished: Path) -> None:
            hardware = ["--cpu", "--distributed-world-size", "1"]
            command = [self.folder, *flags, *SPARING_THE_DISK]
            saved = self.run(output, command, hardware, updates, unfinished)
            export([saved / kept], output)

        seconds = START_SECONDS + train.hypotheses / LABELS_A_SECOND
        return Step(title, output, inputs, flags, make, lambda: seconds)

    def translator(self, updates: int, *, reverse: bool = False) -> Trained:
        """A small model from scratch. With `reverse`, it translates targets into sources."""
        self.require_sources("a translation model")
        name, settings = REVERSE if reverse else "translator", self.settings
        output = settings.space.models / name
        flags = [
            *scratch_translator.FLAGS,
            *schedule(updates, 10),
            "--seed",
            str(settings.tuning.seed),
        ]

        def make(unfinished: Path) -> None:
            text = unfinished / "text"
            train, valid = (_pairs(split, reverse) for split in (self.train, self.valid))
            scratch_translator.write_subwords(train, valid, text)
            hardware = settings.hardware.flags(ranks=1)
            saved = self.run(output, [str(text), *flags], hardware, updates, unfinished)
            with drafted(output) as draft:
                draft.mkdir()
                _without_history(saved / "checkpoint_best.pt", draft / "model.pt")
                for name in scratch_translator.SHARED_FILES:
                    shutil.copy(text / name, draft)

        def seconds() -> float:
            tokens = 2 * updates * scratch_translator.BATCH_TOKENS
            work = settings.hardware.seconds(scratch_translator.PARAMETERS, tokens, learning=True)
            return START_SECONDS + 2 * work

        inputs = self.train.files.paths + self.valid.files.paths
        known_by = [flags, settings.hardware.forbids_bf16, settings.data.reading.flags]
        title = f"Train a small {'reverse' if reverse else 'translation'} model"
        step = Step(title, output, inputs, known_by, make, seconds)
        kind = "channel" if reverse else "forward"
        feature = FeatureSpec(kind, str(output / "model.pt"), name=name)
        return Trained([step], feature, writes=not reverse, title=title, is_neural_judge=reverse)

    def require_sources(self, model: str) -> None:
        if not (self.train.has_sources and self.valid.has_sources):
            remedy = "Put train.src and valid.src in DATA"
            raise InputError(f"{model} needs the sources", remedy, path=self.settings.data.folder)

    def run(
        self, output: Path, flags: list[str], hardware: list[str], updates: int, unfinished: Path
    ) -> Path:
        """Train, and give the folder of the checkpoints. A run resumes only on its `hardware`."""
        settings = self.settings
        saved = unfinished / "-".join(word.lstrip("-") for word in hardware)
        flags = [*flags, *hardware, "--no-epoch-checkpoints", "--num-workers", "0"]
        flags += ["--save-dir", str(saved)]
        log = settings.space.folder / "logs" / f"{output.name}.log"
        if find_spec("tensorboard"):
            curves = log.parent / "tensorboard" / output.name
            if not saved.exists():  # Those of an earlier training would run through the new ones.
                remove(curves)
            flags += ["--tensorboard-logdir", str(curves)]
        environment = settings.hardware.hand_over()
        run_fairseq_train(flags, log, updates, settings.progress, environment, settings.space.work)
        return saved

    def run_in_passes(
        self, output: Path, flags: list[str], batch: int, updates: int, unfinished: Path
    ) -> Path:
        """Train with one batch shared among GPUs and passes, so that the schedule always holds."""
        hardware = self.settings.hardware
        ranks = math.gcd(batch, 2 ** int(math.log2(hardware.gpus or 1)))
        size = batch // ranks
        while True:
            sizes = f"--batch-size {size} --update-freq {batch // ranks // size}".split()
            try:
                return self.run(output, flags, sizes + hardware.flags(ranks), updates, unfinished)
            except OutOfGpuMemory:
                if not (size := size // 2):
                    raise
                logger.info("The GPU ran out of memory, so each pass now takes half as much.")

    @property
    def folder(self) -> str:
        return str(self.train.files.stem.parent)

    def list_flags(self, metric: str) -> list[str]:
        settings = self.settings
        flags = [*_KL.split(), "--target-metric", metric, "--seed", str(settings.tuning.seed)]
        if settings.measuring.tokenize:
            flags.append(f"--metric-tokenize={settings.measuring.tokenize}")
        if model := settings.measuring.metric.partition("=")[2]:
            flags.append(f"--metric-model={model}")
        if isinstance(self.train.files, NBestSplit):
            return flags + self.train.files.flags
        return [*flags, "--train-subset", self.train.files.stem.name]


def reverse_updates(settings: FitSettings, train: Split) -> int:
    """Return the updates of the reverse model, which by default only a fairseq model gets.

    Beside T5, one added nothing.
    """
    model, given = settings.training.model, settings.training.reverse_updates
    if given is not None:
        return given
    if any(spec.feature.scores_the_source for spec in settings.features):
        return 0
    if not (model and train.lists >= _PAIRS_FOR_A_REVERSE and fairseq_task(ModelSpec(model))):
        return 0
    updates = _REVERSE_EPOCHS * train.reference_tokens // scratch_translator.BATCH_TOKENS
    return min(updates, _MOST_REVERSE_UPDATES)


def _pairs(split: Split, reverse: bool) -> list[tuple[str, str]]:
    pairs = [(nbest.source or "", nbest.references[0]) for nbest in split.pairs()]
    return [(target, source) for source, target in pairs] if reverse else pairs


def schedule(updates: int, parts: int = 20, *, share: float = 1) -> list[str]:
    """Return the flags for a warm-up over the first of the `parts`, and then a decay to zero.

    The `updates` may be only a `share` of that schedule.
    """
    whole = round(updates / share)
    return (
        f"--lr-scheduler polynomial_decay --warmup-updates {whole // parts} "
        f"--total-num-update {whole} --max-update {updates}"
    ).split()


def last_checkpoints(folder: Path, updates: int, count: int) -> list[Path]:
    """Return the last `count` checkpoints of a training that ended after `updates`.

    fairseq gives a checkpoint at the end of an epoch no name with its number of updates.
    """
    found = {int(path.stem.split("_")[2]): path for path in folder.glob("checkpoint_[0-9]*_*.pt")}
    found[updates] = folder / "checkpoint_last.pt"
    return [found[number] for number in sorted(found)[-count:]]


def export(checkpoints: list[Path], folder: Path, base: Path | None = None) -> None:
    """Export the mean of these checkpoints' weights. Over a `base`, only adapters are written."""
    from fairseq_ext.models.storage.opening import open_mean  # It imports torch.

    stored = open_mean(checkpoints)
    if base:
        stored.export_over(base, folder)
    else:
        stored.export(folder)


def _without_history(checkpoint: Path, copy: Path) -> None:
    """Copy a checkpoint without the optimizer's state, which is two thirds of it."""
    import torch

    from fairseq_ext.training.checkpoint import read_checkpoint

    state = read_checkpoint(checkpoint)
    torch.save({name: part for name, part in state.items() if name != "last_optimizer_state"}, copy)
