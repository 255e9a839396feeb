"""Every recipe under fairseq's other programs, and DATA in several folders."""

import pytest
import torch

from tests.recipes import RECIPES, REMOVED
from tests.runs import LAST, USER_DIR, under_torchrun
from tests.support import ROOT, TRAINING, finish, fork, logged, random_lists, write_split
from tests.translation.fairseq_models import LANGUAGE_MODEL

CONFIGS = ROOT / "examples" / "configs"


def arguments_for_hydra(runs, name, overrides):
    return (
        f"--config-dir {CONFIGS} --config-name {runs.recipe.config} common.user_dir={USER_DIR} "
        f"task.data=data checkpoint.save_dir={name} dataset.batch_size={runs.recipe.batch_size} "
        f"dataset.num_workers=0 optimization.max_update=3 {runs.recipe.overrides} {overrides}"
    ).split()


def train_with_hydra(runs, name, overrides, launch=fork):
    arguments = arguments_for_hydra(runs, name, overrides)
    return runs.finish(name, launch("fairseq-hydra-train", *arguments, cwd=runs.folder))


def test_fairseq_validate_repeats_the_last_validation_in_one_batch(runs):
    found = runs.validate(runs.plain.folder / LAST).validation
    assert found == pytest.approx(runs.plain.validation, rel=2e-4, abs=2e-4)


def test_fairseq_validate_keeps_to_one_process(ngram):
    run = ngram.validate(ngram.plain.folder / LAST, "--distributed-world-size 2 --fp16")
    assert run.validation["nlists"] == ngram.plain.validation["nlists"]


def test_the_hydra_config_trains_in_bf16(runs):
    if runs.recipe.config is None:
        pytest.skip("this recipe has no config of ours")
    run = train_with_hydra(runs, "hydra", "common.bf16=true")
    assert logged(run.result, "train")[-1]["num_updates"] == 3
    assert all(torch.equal(weight, weight.bfloat16().float()) for weight in run.weights.values())
    in_float32 = runs.validate(run.folder / LAST).validation
    assert in_float32["loss"] == pytest.approx(run.validation["loss"], rel=0.05)


def test_a_run_shows_no_warning_that_is_meant_for_fairseq(ngram):
    assert "Warning" not in ngram.train("quiet", "--amp --max-update 1").result.stderr


def test_stock_language_modeling_trains(ngram):
    folder = ngram.folder / "stock-lm"
    folder.mkdir(exist_ok=True)
    for name, text in {"dict.txt": "w1 1\n", "train": "w1 w1\n", "valid": "w1\n"}.items():
        (folder / name).write_text(text)
    flags = f"{LANGUAGE_MODEL} --dataset-impl raw --optimizer sgd --batch-size 1 --max-update 1"
    flags += " --required-batch-size-multiple 1 --sample-break-mode eos"
    result = finish(fork("fairseq-train", folder, *flags.split(), "--no-save", *TRAINING))
    assert logged(result, "train")[-1]["num_updates"] == 1


def test_every_hydra_config_has_a_recipe():
    assert {path.stem for path in CONFIGS.glob("*.yaml")} <= {r.config for r in RECIPES + REMOVED}


@pytest.mark.slow
def test_hydra_under_the_real_torchrun_trains_one_model(ngram):
    found = train_with_hydra(ngram, "hydra-ranks", "", under_torchrun)
    expected = train_with_hydra(ngram, "hydra-accumulated", "optimization.update_freq=[2]")
    assert logged(found.result, "train")[-1]["bsz"] == logged(expected.result, "train")[-1]["bsz"]
    assert found.validation == pytest.approx(expected.validation, abs=1e-3)


@pytest.mark.slow
def test_hydra_joins_the_ranks_that_torchrun_started(ngram):
    def launch(_, *flags, **options):
        return fork(
            "fairseq-hydra-train",
            *arguments_for_hydra(ngram, "joined", "checkpoint.no_save=true"),
            **options,
        )

    master, _ = ngram.train_ranks("joined", launch=launch)
    assert logged(master.result, "train")[0]["num_updates"] == 2  # Of three batches.


def test_folders_take_turns_across_a_resume_and_the_first_is_validated(ngram):
    write_split(ngram.folder / "second", "train", random_lists(5, seed=3))

    def launch(program, data, *flags, **options):
        return fork(program, f"{data}:second", *flags, **options)

    runs = [ngram.train("turns", f"--max-epoch {last}", launch=launch) for last in (1, 4)]
    updates = runs[0].updates + runs[1].updates
    lists = [sum(u["bsz"] for u in updates if u["epoch"] == epoch) for epoch in (1, 2, 3, 4)]
    assert lists == [23, 5, 23, 5]
    assert {record["nlists"] for record in logged(runs[1].result, "valid")} == {19}
