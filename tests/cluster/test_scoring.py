"""`fairseq-ext` on two CPU ranks gives what one process does."""

import json
from pathlib import Path

import pytest

from tests.runs import as_ranks, under_torchrun
from tests.support import finish, fork, random_lists, save_tiny_teacher, write_split

pytestmark = pytest.mark.slow
LISTS = "--nbest data/valid.nbest --source data/valid.src"
FEATURES = "--feature reranker=model --feature mbr=chrf"


def in_small_chunks():
    """And each rank notes the lists that it scores."""
    import os

    from fairseq_ext.engine.calibration_lists import CALIBRATION_LISTS, CHECK_LISTS
    from fairseq_ext.features import FEATURES
    from fairseq_ext.models.scorer import RerankerScorer

    FEATURES["reranker"].chunk = 30
    prepare, notes = RerankerScorer.prepare, Path(f"rank{os.environ.get('RANK', '')}")

    def noting(scorer, lists, size):
        own = [nbest for nbest in lists if nbest not in (*CALIBRATION_LISTS, *CHECK_LISTS)]
        with notes.open("a") as file:
            file.writelines(f"{nbest.id}\n" for nbest in own)
        return prepare(scorer, lists, size)

    RerankerScorer.prepare = noting


@pytest.fixture
def folder(tmp_path):
    write_split(tmp_path / "data", "valid", random_lists(37, seed=1))
    save_tiny_teacher(tmp_path / "model")
    return tmp_path


def run(folder, command, ranks, check=True):
    def start(environment):
        options = {"cwd": folder, "environment": environment, "prepare": in_small_chunks}
        return fork("fairseq-ext", *command.split(), **options)

    return as_ranks(start, ranks, check) if ranks > 1 else [finish(start({}), check)]


@pytest.mark.parametrize(
    "command",
    [
        f"score {LISTS} {FEATURES}",
        f"tune {LISTS} --reference data/valid.ref {FEATURES} --output -",
        f"rerank {LISTS} --feature reranker=model",
    ],
    ids=lambda command: command.split()[0],
)
def test_two_ranks_share_the_lists_and_print_one_result(folder, command):
    (alone,), (first, second) = run(folder, command, 1), run(folder, command, 2)
    assert first.stdout == alone.stdout != "" and second.stdout == ""
    shares = [(folder / f"rank{rank}").read_text().split() for rank in range(2)]
    assert all(shares) and sorted(map(int, shares[0] + shares[1])) == list(range(37))


def test_fit_trains_once_and_scores_on_both_ranks(folder):
    write_split(folder / "data", "train", random_lists(30, seed=2))
    run(folder, "fit data alone", 1)
    run(folder, "fit data shared", 2)
    assert (folder / "rank1").exists()
    weights = [
        json.loads((folder / out / "weights.json").read_text()) for out in ("alone", "shared")
    ]
    assert weights[0]["weights"] == weights[1]["weights"]
    assert (folder / "alone/valid.jsonl").read_text() == (folder / "shared/valid.jsonl").read_text()


def test_a_mistake_on_another_rank_is_reported_once(folder):
    lists = [{"hypotheses": ["w1"] * 4096}, {"hypotheses": [str(n) for n in range(2001)]}]
    (folder / "large.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lists))
    first, second = run(folder, "rerank --nbest large.jsonl --feature mbr=chrf", 2, check=False)
    assert first.returncode == 1 and "list 1 has 2,001 distinct" in first.stderr
    assert "Traceback" not in first.stderr and (second.returncode, second.stderr) == (0, "")


def test_the_real_torchrun_runs_a_script_of_two_commands(folder):
    command = f"fairseq-ext rerank {LISTS} --feature mbr=chrf"
    result = finish(under_torchrun("sh", "-c", f"{command} && {command}", cwd=folder))
    assert result.stdout == 2 * run(folder, command.partition(" ")[2], 1)[0].stdout
