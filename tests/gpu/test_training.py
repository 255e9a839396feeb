"""Every recipe through fairseq-train on a GPU, against float32 on the CPU.

`--device cpu` runs the same on the CPU. Tests elsewhere that take `DEVICES` compare the layers.
"""

import os
from functools import partial

import numpy as np
import pytest
import torch

from fairseq_ext import FeatureSpec, ScoringOptions
from fairseq_ext.features.spec import load_feature
from tests.recipes import RECIPES
from tests.runs import (
    LAST,
    PRECISIONS,
    Runs,
    assert_follows_float32,
    assert_same_run,
    under_torchrun,
)
from tests.support import fork, logged, random_lists, start

pytestmark = pytest.mark.gpu
GPUS = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")}
ONE = "--distributed-world-size 1 --save-interval-updates 1"


@pytest.fixture(scope="module")
def device(request):
    return request.config.option.device


@pytest.fixture(scope="module")
def launch(device):
    """A fork cannot use CUDA safely, so there these are the real executables."""
    return fork if device == "cpu" else partial(start, environment=GPUS)


@pytest.fixture(scope="module", params=RECIPES, ids=lambda recipe: recipe.name)
def runs(request, tmp_path_factory):
    return Runs.prepared(request.param, tmp_path_factory.mktemp(request.param.name))


def side_by_side(runs, flags, launch):
    started = {name: runs.start(name, f"{ONE} {each}", launch) for name, each in flags.items()}
    return {name: runs.finish(name, process) for name, process in started.items()}


def test_each_precision_learns_follows_float32_and_resumes(runs, launch, device):
    precisions = dict(PRECISIONS)
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        del precisions["bf16"]
    whole = side_by_side(runs, precisions, launch)
    for name, run in whole.items():
        assert ("gb_free" in run.updates[0]) == (device == "cuda")  # fairseq logs it only there.
        assert run.validation["loss"] < logged(run.result, "valid")[0]["loss"], name
        assert_follows_float32(run, runs, name)
        if (runs.recipe.name, name) != ("ngram", "amp"):  # It has no product to cast.
            assert runs.error(run) > 0, name

    del precisions["memory-efficient-fp16"]
    resuming = {
        f"{name}-resumed": f"{flags} --restore-file {name}/checkpoint_1_1.pt"
        for name, flags in precisions.items()
    }
    for name, resumed in zip(
        precisions, side_by_side(runs, resuming, launch).values(), strict=True
    ):
        # A checkpoint rounds the weights to 16 bits, and CUDA's kernels add in no fixed order.
        assert resumed.updates[0]["num_updates"] == 2
        assert runs.error(resumed, whole[name]) < (0.5 if name == "bf16" else 0.15), name


@pytest.mark.usefixtures("launch")
@pytest.mark.parametrize(("precision", "noise"), [("fp32", 0.01), ("fp16", 0.05), ("bf16", 0.25)])
def test_scores_agree_with_float32_on_the_cpu(runs, device, precision, noise):
    if not runs.recipe.feature:
        pytest.skip("this model scores no lists")
    files = {k: str(runs.folder / v) for k, v in (each.split("=") for each in runs.recipe.files)}
    spec = FeatureSpec(runs.recipe.feature, str(runs.plain.folder / LAST), options=files)
    expected, found = (
        np.concatenate(load_feature(spec, options).score(random_lists(20, seed=5)))
        for options in (ScoringOptions("cpu", "fp32"), ScoringOptions(device, precision))
    )
    assert (found - expected).std() <= noise * expected.std()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_equal_one_cpu_with_two_batches(runs):
    launch = partial(under_torchrun, environment=GPUS)
    backends = ("c10d", "legacy_ddp")
    started = {name: runs.start(name, f"--ddp-backend {name}", launch) for name in backends}
    for run in [runs.finish(name, process) for name, process in started.items()]:
        assert "gb_free" in run.updates[0]
        assert_same_run(run, runs.accumulated, tolerance=1e-4)
