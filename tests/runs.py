"""Runs of fairseq-train for one of the recipes, and ways to compare them."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess

import pytest
import torch

from fairseq_ext.training.checkpoint import read_checkpoint
from tests.support import ROOT, finish, fork, logged, start

LAST = "checkpoint_last.pt"
USER_DIR = ROOT / "fairseq_ext"
# Without overflows, which would skip batches.
PRECISIONS = {
    "fp16": "--fp16 --fp16-init-scale 4",
    "memory-efficient-fp16": "--memory-efficient-fp16 --fp16-init-scale 4",
    "amp": "--amp --fp16-init-scale 4",
    "bf16": "--bf16",
}


@dataclass(frozen=True)
class Run:
    folder: Path
    result: CompletedProcess

    @property
    def weights(self):
        return read_checkpoint(self.folder / LAST)["model"]

    @property
    def updates(self):
        return logged(self.result, "train_inner")

    @property
    def validation(self):
        """The last one, without what depends on the clock, the batches or the run's past."""
        record = logged(self.result, "valid")[-1]
        others = ("wps", "wpb", "bsz", "epoch", "num_updates")
        return {k: v for k, v in record.items() if k not in others and not k.startswith("best_")}


class Runs:
    """They run in `folder`. Each is named, and saves in the subfolder of its name."""

    @classmethod
    def prepared(cls, recipe, folder):
        recipe.prepare(folder)
        return cls(recipe, folder)

    def __init__(self, recipe, folder):
        self.recipe, self.folder = recipe, folder

    def arguments(self, name, flags=""):
        # Plain SGD, because Adam hides a wrong scale and blows rounding noise up to a step.
        # `nag` is the one that --memory-efficient-fp16 takes.
        recipe = self.recipe
        return (
            f"data --user-dir {USER_DIR} --task {recipe.task} {recipe.flags} --save-dir {name} "
            f"--optimizer nag --momentum 0 --lr {recipe.lr} --batch-size {recipe.batch_size} "
            "--max-epoch 2 --num-workers 0 --no-epoch-checkpoints --log-format json "
            f"--log-interval 1 {flags}"
        ).split()

    def start(self, name, flags="", launch=fork, **options):
        return launch("fairseq-train", *self.arguments(name, flags), cwd=self.folder, **options)

    def finish(self, name, process, check=True):
        return Run(self.folder / name, finish(process, check))

    def train(self, name, flags="", check=True, **options):
        return self.finish(name, self.start(name, flags, **options), check)

    def train_ranks(self, name, flags="", size=2, **options):
        """A run for each rank."""
        results = as_ranks(lambda own: self.start(name, flags, environment=own, **options), size)
        return [Run(self.folder / name, result) for result in results]

    def validate(self, path, flags="", check=True):
        arguments = f"data --user-dir {USER_DIR} --task {self.recipe.task} --path {path} "
        arguments += f"--batch-size 999 --num-workers 0 --log-format json {flags}"
        process = fork("fairseq-validate", *arguments.split(), cwd=self.folder)
        return Run(self.folder, finish(process, check))

    @cached_property
    def plain(self):
        """In float32, in one process. It keeps the weights after its first update."""
        return self.train("plain", "--save-interval-updates 1")

    @cached_property
    def accumulated(self):
        return self.train("accumulated", "--update-freq 2")

    def error(self, run, other=None):
        """How far a run ends from another, or from the plain one, as a share of that one's way."""
        early = read_checkpoint(self.plain.folder / "checkpoint_1_1.pt")["model"]
        way = _distance(early, self.plain.weights)
        return _distance(run.weights, (other or self.plain).weights) / way


def _distance(first, second):
    return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm().item()


def as_ranks(start_rank, size, check=True):
    """Each gets the variables that torchrun would give it, without torchrun's slow start."""
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    torchrun = {
        "TORCHELASTIC_RUN_ID": "test",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(size),
    }
    with ExitStack() as stack:
        ranks = []
        for rank in map(str, range(size)):
            ranks.append(start_rank(torchrun | {"RANK": rank, "LOCAL_RANK": rank}))
            stack.callback(ranks[-1].kill)
        return [finish(rank, check) for rank in ranks]


def under_torchrun(program, *arguments, **options):
    """A `launch` for two ranks."""
    flags = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python".split()
    return start("torchrun", *flags, program, *arguments, **options)


def assert_follows_float32(run, runs, precision):
    plain = runs.plain
    logs, weights = (0.08, 0.5) if precision == "bf16" else (0.01, 0.15)
    for key in ("loss", "gnorm"):
        assert run.updates[0][key] == pytest.approx(plain.updates[0][key], rel=logs), precision
    assert run.validation["loss"] == pytest.approx(plain.validation["loss"], rel=logs), precision
    assert runs.error(run) < weights, precision
    assert run.updates[-1].get("loss_scale") == (None if precision in ("fp32", "bf16") else 4)


def assert_same_run(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found.weights, expected.weights, rtol=0, atol=tolerance)
    rounding = {"rel": 20 * tolerance, "abs": 20 * tolerance}
    assert found.validation == pytest.approx(expected.validation, **rounding)
    for key in ("loss", "bsz", "wpb"):
        assert found.updates[-1][key] == pytest.approx(expected.updates[-1][key], **rounding)


def assert_one_line(run, message):
    errors = run.result.stderr
    assert run.result.returncode == 1 and "Traceback" not in errors, errors
    assert message in errors.splitlines()[-1]
