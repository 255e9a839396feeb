"""Every recipe on two CPU ranks."""

import resource

import pytest

from tests.faults import two_gpus_that_only_say_what_they_would_run
from tests.recipes import BY_NAME, NEXT_TOKEN_FLAGS
from tests.runs import PRECISIONS, assert_one_line, assert_same_run, under_torchrun
from tests.support import random_lists, write_split

pytestmark = pytest.mark.slow


def test_the_recipe_gives_two_ranks_uneven_shards(runs):
    assert [update["epoch"] for update in runs.plain.updates].count(1) == 3


@pytest.mark.parametrize("backend", ["c10d", "legacy_ddp"])
def test_two_ranks_equal_one_with_two_batches(runs, backend):
    """Validation is among what is equal, so a dummy batch counts for nothing there either."""
    master, _ = runs.train_ranks(backend, f"--ddp-backend {backend}")
    assert_same_run(master, runs.accumulated)


@pytest.mark.parametrize("backend", ["c10d", "legacy_ddp"])
def test_a_dummy_after_a_real_batch_does_not_hide_it(ngram, backend):
    master, _ = ngram.train_ranks(f"{backend}-twice", f"--ddp-backend {backend} --update-freq 2")
    assert_same_run(master, ngram.train(f"{backend}-four", "--update-freq 4"))


@pytest.mark.skipif("linearized" not in BY_NAME, reason="the language models were removed")
def test_two_ranks_switch_their_adapters_off_for_the_teacher(runs_of):
    runs = runs_of(BY_NAME["linearized"])
    master, _ = runs.train_ranks("teacher", f"{NEXT_TOKEN_FLAGS} --ddp-backend c10d")
    assert_same_run(master, runs.train("teacher-alone", f"{NEXT_TOKEN_FLAGS} --update-freq 2"))
    half = runs.train("teacher-fp16", f"{NEXT_TOKEN_FLAGS} --update-freq 2 {PRECISIONS['fp16']}")
    assert half.validation["loss"] == pytest.approx(master.validation["loss"], rel=0.1)


def test_two_ranks_overflow_together_and_resume(ngram):
    flags = f"--fp16 --fp16-init-scale {2**18} --max-epoch 0 --max-update"
    first, _ = ngram.train_ranks("half", f"{flags} 1")
    second, _ = ngram.train_ranks("half", f"{flags} 2")
    assert [update["num_updates"] for update in second.updates] == [2]
    assert second.updates[0]["loss_scale"] <= first.updates[0]["loss_scale"] < 2**18
    assert second.validation["loss"] < first.validation["loss"]


def test_one_rank_builds_the_cache(ngram):
    ranks = ngram.train_ranks("fresh", f"--cache-dir fresh-cache {PRECISIONS['bf16']}")
    progress = "".join(rank.result.stderr for rank in ranks)
    for split in ("train", "valid"):
        for activity in ("labelling", "tokenizing"):
            assert sum(f"{activity} {split}" in rank.result.stderr for rank in ranks) == 1, progress


def test_the_real_torchrun_trains_one_model(ngram):
    assert_same_run(ngram.train("torchrun", launch=under_torchrun), ngram.accumulated)


def test_several_cpu_ranks_without_torchrun_name_it(ngram):
    run = ngram.train("alone", "--distributed-world-size 2", check=False)
    assert_one_line(run, "torchrun --nproc-per-node 2")


def test_early_stopping_ends_the_run(ngram):
    run = ngram.train("stops", "--max-epoch 3 --early-stop-threshold 9")
    assert run.updates[-1]["epoch"] == 1


def test_two_ranks_stop_early_together(ngram):
    flags = "--max-epoch 9 --early-stop-min-delta 5 --early-stop-patience 2"
    master, _ = ngram.train_ranks("early", flags)  # A rank that went on alone would fail.
    assert master.updates[-1]["epoch"] == 3


def test_a_batch_script_without_srun_spawns_a_rank_for_each_gpu(ngram):
    (programs := ngram.folder / "slurm").mkdir()
    (programs / "scontrol").write_text("#!/bin/sh\necho node1\n")
    (programs / "scontrol").chmod(0o755)
    job = {"SLURM_JOB_NODELIST": "node1", "SLURM_NNODES": "1", "SLURM_JOB_ID": "7"}
    run = ngram.train(
        "sbatch",
        "--distributed-world-size 2",
        environment=job | {"PATH": str(programs)},
        prepare=two_gpus_that_only_say_what_they_would_run,
    )
    assert "2 ranks meet at tcp://localhost:" in run.result.stdout


def few_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


def test_pairs_train_with_workers_and_few_open_files(runs_of):
    runs = runs_of(BY_NAME["neural"])
    write_split(runs.folder / "data", "many", random_lists(600, max_size=16))
    flags = "--encoding pair --forward-batch-size 8 --train-subset many --batch-size 32"
    run = runs.train("files", f"{flags} --num-workers 2 --max-update 4", prepare=few_open_files)
    assert len(run.updates) == 4


def test_sharding_is_refused_for_frozen_weights(runs_of):
    run = runs_of(BY_NAME["lm"]).train("sharded", "--ddp-backend fully_sharded", check=False)
    assert_one_line(run, "takes no frozen weights")
