"""Every recipe on two CPU ranks."""

import pytest

from tests.runs import PRECISIONS, assert_one_line, assert_same_run, under_torchrun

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
