"""The steps that train models. Each ends in a folder under OUT/models, which is a feature."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import drafted
from fairseq_ext.fitting import scratch_translator
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.fairseq_train import run_fairseq_train
from fairseq_ext.fitting.hardware import Hardware
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.fitting.target import Target
from fairseq_ext.lists.nbest import with_filled_references
from fairseq_ext.lists.scorer import Progress

_KL = "--task nbest_reranking --criterion kl_divergence_reranking --target-dist-norm minmax"
_NGRAM = (
    "--arch ngram_reranker --temperature 0.25 --optimizer adam --lr 0.001 --batch-size 64 "
    "--max-epoch 5"
)
START_SECONDS, LABELS_A_SECOND = 20, 3000

Trained = tuple[list[Step], FeatureSpec]


@dataclass(frozen=True)
class Trainings:
    data: Path
    train: Split
    valid: Split
    space: Workspace
    hardware: Hardware
    target: Target
    seed: int
    progress: Progress

    def ngram(self) -> Trained:
        name = self.target.metric.name
        metric = "bleu" if name == "bleu+chrf" else name  # Its labels are cheaper.
        flags = self.list_flags(metric) + _NGRAM.split() + ["--best-checkpoint-metric", metric]
        flags += ["--maximize-best-checkpoint-metric"] * self.target.metric.higher_is_better
        output, updates = self.space.models / "ngram", 5 * math.ceil(self.train.lists / 64)

        def make(unfinished: Path) -> None:
            hardware = ["--cpu", "--distributed-world-size", "1"]
            saved = self.run(output, self.data, flags, hardware, updates, unfinished)
            export(saved / "checkpoint_best.pt", output)

        inputs = self.train.files.paths + self.valid.files.paths + self.target.files
        seconds = START_SECONDS + self.train.hypotheses / LABELS_A_SECOND
        step = Step("Train the n-gram reranker", output, inputs, flags, make, lambda: seconds)
        return [step], FeatureSpec("reranker", str(output), name="ngram")

    def translator(self, updates: int) -> Trained:
        if not (self.train.has_sources and self.valid.has_sources):
            remedy = "Put train.src and valid.src in DATA, or give --translator-updates 0"
            raise InputError("a translation model needs the sources", remedy, path=self.data)
        output = self.space.models / "translator"
        flags = [
            *scratch_translator.FLAGS,
            "--lr",
            "5e-3",
            *schedule(updates, 10),
            "--seed",
            str(self.seed),
        ]

        def make(unfinished: Path) -> None:
            pairs = {
                split.name: [
                    (n.source or "", n.references[0])
                    for n in map(with_filled_references, split.files.lists)
                    if n and n.references
                ]
                for split in (self.train, self.valid)
            }
            scratch_translator.write_subwords(pairs, unfinished / "text")
            hardware = ["--distributed-world-size", "1", *self.device_flags()]
            saved = self.run(output, unfinished / "text", flags, hardware, updates, unfinished)
            with drafted(output) as draft:
                draft.mkdir()
                _without_history(saved / "checkpoint_best.pt", draft / "model.pt")
                for name in scratch_translator.SHARED_FILES:
                    shutil.copy(unfinished / "text" / name, draft)

        def seconds() -> float:
            tokens = 2 * updates * scratch_translator.BATCH_TOKENS
            return START_SECONDS + 2 * self.hardware.seconds(
                scratch_translator.PARAMETERS, tokens, learning=True
            )

        inputs = self.train.files.paths + self.valid.files.paths
        settings = [flags, self.forbids_bf16, vars(self.valid.files.options)]
        step = Step("Train a small translation model", output, inputs, settings, make, seconds)
        return [step], FeatureSpec("forward", str(output / "model.pt"), name="translator")

    def run(
        self,
        output: Path,
        data: Path,
        flags: list[str],
        hardware: list[str],
        updates: int,
        unfinished: Path,
    ) -> Path:
        """Gives the folder of the checkpoints. A run resumes only under its own `hardware`."""
        saved = unfinished / "-".join(flag.lstrip("-") for flag in hardware)
        saving = "--no-epoch-checkpoints --num-workers 0".split()
        if "--disable-validation" in flags:  # The others save after each of their short epochs.
            interval = max(20, updates // 8 + 1)
            saving += f"--save-interval-updates {interval} --keep-interval-updates 1".split()
        log = self.space.folder / "logs" / f"{output.name}.log"
        arguments = [str(data), *flags, *hardware, *saving, "--save-dir", str(saved)]
        run_fairseq_train(arguments, log, updates, self.progress, self.hardware.hand_over())
        return saved

    def list_flags(self, metric: str) -> list[str]:
        flags = [*_KL.split(), "--target-metric", metric, "--seed", str(self.seed)]
        given = {
            "metric_tokenize": self.target.tokenize,
            "metric_model": self.target.spec.partition("=")[2],
            **vars(self.valid.files.options),
        }
        for name, value in given.items():
            if value:
                flags.append(f"--{name}".replace("_", "-") + f"={value}" * (value is not True))
        return flags

    def device_flags(self) -> list[str]:
        return ["--cpu"] * (not self.hardware.gpus) + ["--bf16"] * self.hardware.trains_in_bf16

    @property
    def forbids_bf16(self) -> bool:
        """A setting. The precision that the hardware leads to is none, so that OUT can move."""
        return self.hardware.options.precision == "fp32"


def schedule(updates: int, parts: int = 20) -> list[str]:
    """A warm-up for the first of the `parts`, and then a decay to zero."""
    return (
        f"--lr-scheduler polynomial_decay --warmup-updates {updates // parts} "
        f"--total-num-update {updates} --max-update {updates}"
    ).split()


def export(checkpoint: Path, folder: Path) -> None:
    from fairseq_ext.models.storage.opening import open_model

    open_model(checkpoint).export(folder)


def _without_history(checkpoint: Path, copy: Path) -> None:
    """The optimizer's state is two thirds of a checkpoint."""
    import torch

    from fairseq_ext.training.checkpoint import read_checkpoint

    state = read_checkpoint(checkpoint)
    torch.save({name: part for name, part in state.items() if name != "last_optimizer_state"}, copy)
