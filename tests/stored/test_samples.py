"""What earlier releases wrote keeps loading, and gives the same numbers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fairseq_ext import read_lists
from fairseq_ext.cli.main import main
from tests.recipes import ROWS
from tests.runs import LAST, Runs
from tests.stored.make import EXACT, LISTS, SAMPLES, TRAINING, export_command, feature

pytestmark = pytest.mark.parametrize(
    ("version", "recipe"),
    [
        pytest.param(version, *row.values, id=f"{version}-{row.id}", marks=row.marks)
        for row in ROWS
        for version in sorted(p.parent.name for p in SAMPLES.glob(f"v*/{row.id}")) or ["missing"]
    ],
)


@pytest.fixture
def runs(recipe, version, tmp_path, monkeypatch):
    """In a copy of the sample. Only adapters have the model that they were trained from."""
    sample = SAMPLES / version / recipe.name
    monkeypatch.chdir(shutil.copytree(sample, tmp_path / "sample"))
    return Runs(recipe, Path.cwd())


def run(command):
    assert main(command.split()) == 0


def assert_validates_as_then(found):
    expected = json.loads(Path("validation.json").read_text())
    assert {k: found.validation[k] for k in expected} == pytest.approx(expected, 2e-4, 2e-4)


def scores(path):
    return [h.features["model"] for nbest in read_lists(path) for h in nbest.hypotheses]


def test_the_checkpoint_validates_the_same_and_resumes(runs):
    assert_validates_as_then(runs.validate(LAST))
    resumed = runs.train(".", f"{TRAINING} --max-epoch 3")
    assert resumed.updates[0]["epoch"] == 3


def test_the_checkpoint_exports_the_same_weights(runs):
    run(export_command(runs.recipe, "again"))
    then, now = (
        {path.name: load_file(path) for path in Path(folder).glob("*.safetensors")}
        | {path.name: torch.load(path)["model"] for path in Path(folder).glob("*.pt")}
        for folder in ("export", "again")
    )
    assert then
    torch.testing.assert_close(now, then, rtol=0, atol=0)


def test_the_stored_files_score_and_pick_the_same(runs):
    if not runs.recipe.feature:  # Then its export is a model to start from.
        assert_validates_as_then(runs.train("again", "--hf-model export --lr 0 --max-update 1"))
        return
    for model in (LAST, "export"):
        run(f"score {LISTS} {feature(runs.recipe, model)} {EXACT} --output again.jsonl")
        assert scores("again.jsonl") == pytest.approx(scores("scored.jsonl"), abs=1e-4)
    run(f"rerank {LISTS} --weights weights.json {EXACT} --output again.txt")
    assert Path("again.txt").read_text() == Path("reranked.txt").read_text()
    if Path("routes").exists():
        run(f"translate {LISTS} --weights routes --route all {EXACT} --output again.txt")
        assert Path("again.txt").read_text() == Path("translated.txt").read_text()
