"""After a kill or a full disk the next run succeeds, and a bad checkpoint is named."""

import shutil
import signal
from functools import partial

import pytest
import torch

from fairseq_ext.training.checkpoint import read_checkpoint
from tests.faults import (
    fail_copying,
    fail_writing,
    label_in_small_chunks_and_die,
    race_for_the_save_dir,
)
from tests.runs import LAST, Run, assert_one_line
from tests.storage.test_opening import Payload
from tests.support import finish, fork

pytestmark = pytest.mark.slow


def assert_equals_plain(run, runs):
    torch.testing.assert_close(run.weights, runs.plain.weights, rtol=0, atol=0)


def updates_of(checkpoint):
    return read_checkpoint(checkpoint)["optimizer_history"][-1]["num_updates"]


def test_a_run_killed_while_it_saves_resumes_as_if_unbroken(runs):
    # checkpoint_last.pt is a copy, made after updates 2 and 3. The kill cuts the second.
    flags, kill = "--save-interval-updates 2", partial(fail_copying, LAST, kill=True, skip=1)
    killed = runs.train("killed", flags, check=False, prepare=kill)
    assert killed.result.returncode == -signal.SIGXFSZ and updates_of(killed.folder / LAST) == 2
    resumed = runs.train("killed", flags)
    assert resumed.updates[0]["num_updates"] == 3 and not list(resumed.folder.glob("*/*.tmp"))
    assert_equals_plain(resumed, runs)


def test_the_names_of_one_checkpoint_share_its_bytes(ngram):
    folder = ngram.train("linked", "--max-epoch 1").folder
    assert (folder / LAST).samefile(folder / "checkpoint_best.pt")


def test_saves_beyond_the_rate_keep_only_the_best_weights_and_the_end(ngram):
    flags = "--save-interval-updates 1 --max-save-rate 0 --keep-best-checkpoints 9"
    kill = partial(fail_writing, "checkpoint_best", kill=True, skip=1)
    killed = ngram.train("sparing", flags, check=False, prepare=kill)
    assert not (killed.folder / LAST).exists()
    assert "last_optimizer_state" not in read_checkpoint(killed.folder / "checkpoint_best.pt")

    run = ngram.train("sparing", flags)
    assert not list(run.folder.glob("checkpoint_[0-9]*"))
    assert "last_optimizer_state" in read_checkpoint(run.folder / LAST)
    assert_equals_plain(run, ngram)


@pytest.mark.parametrize(
    "end", ["--max-update 2", "--early-stop-threshold 99", "--stop-time-hours 1e-9"]
)
def test_a_run_saves_its_end_whatever_the_rate(ngram, end):
    run = ngram.train(end.split()[0].strip("-"), f"{end} --max-save-rate 0")
    assert updates_of(run.folder / LAST) == run.updates[-1]["num_updates"]


def test_a_small_model_is_saved_as_often_as_asked(ngram):
    run = ngram.train("often", "--save-interval-updates 1 --max-save-rate 1e6")
    assert "last_optimizer_state" in read_checkpoint(run.folder / "checkpoint_1_2.pt")


def test_a_full_save_dir_keeps_the_last_checkpoint(ngram):
    full = partial(fail_writing, "checkpoint_best", kill=False, skip=1)
    run = ngram.train("full", check=False, prepare=full)
    assert_one_line(run, "checkpoint_best.pt: cannot be written: File too large. Make room")
    assert {path.name: updates_of(path) for path in run.folder.iterdir()} == {
        "checkpoint_best.pt": 3,
        LAST: 3,
    }
    assert_equals_plain(ngram.train("full"), ngram)


def test_a_save_dir_that_cannot_be_made_is_named(ngram):
    assert_one_line(ngram.train("data/train.src/out", check=False), "cannot be written")


def test_ranks_that_check_the_save_dir_at_once_do_not_collide(ngram):
    assert_equals_plain(ngram.train("raced", prepare=race_for_the_save_dir), ngram)


def test_a_kill_while_labelling_leaves_no_lock_and_two_runs_then_share_the_cache(ngram):
    flags = "--cache-dir shared-cache"
    killed = ngram.train("one", flags, check=False, prepare=label_in_small_chunks_and_die)
    assert killed.result.returncode == -signal.SIGKILL
    assert list((ngram.folder / "shared-cache").glob("*/*.tmp"))
    for name, process in [(name, ngram.start(name, flags)) for name in ("one", "two")]:
        assert_equals_plain(ngram.finish(name, process), ngram)
    assert not list((ngram.folder / "shared-cache").glob("*/*.tmp"))


def test_a_full_cache_is_named_and_made_again(ngram):
    flags, full = "--cache-dir full-cache", partial(fail_writing, ".tmp/ids", kill=False)
    run = ngram.train("cached", flags, check=False, prepare=full)
    assert_one_line(run, "full-cache: cannot hold the cache")
    assert_equals_plain(ngram.train("cached", flags), ngram)


@pytest.mark.parametrize(
    ("name", "kill", "message"),
    [
        (".scored.jsonl.", True, None),
        (".scored.jsonl.", False, "scored.jsonl: cannot be written"),
        ("scratch", False, "set TMPDIR"),
    ],
)
def test_output_that_fails_half_way_keeps_the_old_file(ngram, tmp_path, name, kill, message):
    output = tmp_path / "scored.jsonl"
    output.write_text("old\n")
    (tmp_path / "scratch").mkdir()

    def score(**options):
        lists = ngram.folder / "data/valid.nbest"
        flags = ["--nbest", lists, "--feature", "mbr=chrf", "--output", output]
        process = fork("fairseq-ext", "score", *flags, **options)
        return Run(tmp_path, finish(process, check=False))

    fault = partial(fail_writing, name, kill=kill)
    run = score(prepare=fault, environment={"TMPDIR": str(tmp_path / "scratch")})
    if kill:
        assert run.result.returncode == -signal.SIGXFSZ
    else:
        assert_one_line(run, message)
        assert sorted(path.name for path in tmp_path.iterdir()) == ["scored.jsonl", "scratch"]
    assert output.read_text() == "old\n"
    assert score().result.returncode == 0 and len(output.read_text().splitlines()) == 19


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-200])


def with_code(path):
    state = torch.load(path, weights_only=True)
    torch.save(state | {"extra": Payload(path.with_name("ran"))}, path)


def of_another_library(path):
    torch.save({"encoder.weight": torch.zeros(2)}, path)


def of_a_translation_model(path):
    state = torch.load(path, weights_only=True) | {"task_state": {}}
    state["cfg"] |= {"task": {"_name": "translation"}, "model": {"_name": "transformer"}}
    torch.save(state, path)


@pytest.mark.parametrize(
    ("spoil", "on_resume", "on_validate"),
    [
        (cut_off, "it is cut off", "it is cut off"),
        (with_code, "loading it would run", "loading it would run"),
        (of_another_library, "not a fairseq checkpoint", "not a fairseq checkpoint"),
        (of_a_translation_model, "of the kind transformer", "trained with --task translation"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(ngram, tmp_path, spoil, on_resume, on_validate):
    assert updates_of(shutil.copy(ngram.plain.folder / LAST, tmp_path))
    spoil(tmp_path / LAST)
    assert_one_line(ngram.train(str(tmp_path), check=False), on_resume)
    assert_one_line(ngram.validate(tmp_path / LAST, check=False), on_validate)
    assert not (tmp_path / "ran").exists()


def test_a_missing_checkpoint_is_named(ngram):
    assert_one_line(ngram.validate("absent.pt", check=False), "absent.pt: no such file")
