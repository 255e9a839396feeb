"""Every recipe on real GPUs. Tests elsewhere that take `DEVICES` compare the layers there."""

import os
from functools import partial

import pytest
import torch

from tests.recipes import RECIPES
from tests.runs import PRECISIONS, Runs, assert_follows_float32, assert_same_run, under_torchrun
from tests.support import start

pytestmark = pytest.mark.gpu
GPUS = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")}
ONE = "--distributed-world-size 1"
# A fork cannot use CUDA safely, so these are the real executables, side by side.
on_gpu = partial(start, environment=GPUS)


@pytest.fixture(scope="module", params=RECIPES, ids=lambda recipe: recipe.name)
def runs(request, tmp_path_factory):
    return Runs.prepared(request.param, tmp_path_factory.mktemp(request.param.name))


def test_each_precision_follows_float32_on_the_cpu(runs):
    has_bf16 = torch.cuda.get_device_capability() >= (8, 0)
    precisions = {name: flags for name, flags in PRECISIONS.items() if name != "bf16" or has_bf16}
    started = {
        name: runs.start(name, f"{ONE} {flags}", on_gpu)
        for name, flags in {"fp32": "", **precisions}.items()
    }
    for name, run in {name: runs.finish(name, p) for name, p in started.items()}.items():
        assert "gb_free" in run.updates[0]  # fairseq logs this only on a GPU.
        assert_follows_float32(run, runs, name)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_equal_one_cpu_with_two_batches(runs):
    launch = partial(under_torchrun, environment=GPUS)
    backends = ("c10d", "legacy_ddp")
    started = {name: runs.start(name, f"--ddp-backend {name}", launch) for name in backends}
    for run in [runs.finish(name, process) for name, process in started.items()]:
        assert "gb_free" in run.updates[0]
        assert_same_run(run, runs.accumulated, tolerance=1e-4)
