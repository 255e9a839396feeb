"""Learned metrics as features, targets and judges."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext import Weights, read_lists
from fairseq_ext.models.learned_metrics.base import MetricModel
from fairseq_ext.tuning.metrics.learned import Triple
from tests.docs.shell import fast_bash
from tests.fit.test_fit import write_data
from tests.learned_metrics.models import REFERENCES, load, save_metricx

COMET = f"--metric comet --metric-model {REFERENCES}/regression --precision fp32"
TEST = "--nbest data/test.nbest --source data/test.src"


@pytest.fixture(autouse=True)
def data(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_data(tmp_path, train=40, valid=40, test=30)


def mean_score(model, path, with_references=True):
    lists = read_lists("data/test.nbest", "data/test.src", "data/test.ref")
    pairs = zip(lists, Path(path).read_text().splitlines(), strict=True)
    return np.mean(
        model.score(
            [Triple(n.source, t, n.references[0] if with_references else None) for n, t in pairs]
        )
    )


def test_comet_judges_and_a_second_run_reads_its_cache(cli, monkeypatch):
    cli(f"rerank {TEST} --feature mbr=chrf --output out")
    command = f"evaluate {TEST} --reference data/test.ref --translations out {COMET} --json"
    result = json.loads(cli(command).stdout)
    model = load("regression")
    assert result["translations"]["comet"] == pytest.approx(mean_score(model, "out"), abs=1e-6)
    assert (
        result["signatures"]["comet"]
        == f"nrefs:1|model:regression|revision:{model.published.revision[:12]}|precision:fp32"
    )
    monkeypatch.setattr(MetricModel, "compute", None)
    assert json.loads(cli(command).stdout) == result
    with pytest.raises(TypeError):  # Another model has scores of its own.
        cli(command.replace("/regression", "/regression-sparsemax"))


@pytest.mark.parametrize("damage", ["a score", "the file"])
def test_damaged_scores_are_computed_again_and_kept(cli, monkeypatch, damage):
    command = f"evaluate {TEST} --reference data/test.ref --translations data/test.ref {COMET}"
    expected = cli(f"{command} --json").stdout
    (path,) = Path("cache").rglob("*.sqlite")
    if damage == "the file":
        path.write_bytes(b"not a database" * 100)
    else:
        with closing(sqlite3.connect(path)) as file, file:
            file.execute("UPDATE scores SET score = score + 1")
    assert cli(f"{command} --json").stdout == expected
    monkeypatch.setattr(MetricModel, "compute", None)
    assert cli(f"{command} --json").stdout == expected


def test_metricx_is_shown_as_an_error_and_needs_no_reference(cli):
    save_metricx(Path("mx"))
    cli(f"rerank {TEST} --feature qe=mx --output out")
    command = f"evaluate {TEST} --translations out --metric metricx --metric-model mx --json"
    result = json.loads(cli(command).stdout)
    assert result["translations"]["metricx"] == pytest.approx(
        -mean_score(load(Path("mx").absolute()), "out", False), abs=1e-5
    )
    assert result["oracle"]["metricx"] == pytest.approx(result["translations"]["metricx"], abs=1e-5)
    assert "are better" in result["verdict"] and "--picked-by" in result["verdict"]


def test_weights_follow_the_model_of_mbr_and_notice_a_change(cli):
    shutil.copytree(REFERENCES, "run/models")
    flags = "--nbest data/valid.nbest --source data/valid.src --reference data/valid.ref"
    cli(
        f"tune {flags} {COMET} --output run/weights.json --feature mbr=comet",
        "model=run/models/regression",
    )
    Path("run").rename("moved")
    weights = Weights.load("moved")
    assert weights.features[0].options == {"model": str(Path("moved/models/regression").absolute())}
    weights.columns["mbr_comet"] = 1.0
    weights.save("moved/weights.json")
    cli(f"rerank {TEST} --weights moved")
    shutil.copy(
        "moved/models/regression-default/checkpoints/model.ckpt",
        "moved/models/regression/checkpoints",
    )
    assert "mbr=comet model=PATH" in cli(f"rerank {TEST} --weights moved", status=1).stderr


@pytest.mark.slow
def test_fit_with_a_learned_feature_target_and_judge_says_that_the_judge_is_partial(tmp_path):
    with fast_bash() as bash:
        result = bash(
            f"fairseq-ext fit data out {COMET} --feature qe={REFERENCES}/unified-qe", tmp_path
        )
    assert "--target-metric comet" in result.stderr and "valid_comet" in Path(
        "out/logs/ngram.log"
    ).read_text().replace("| comet ", "valid_comet")
    assert Weights.load("out").tuning["metric"] == "comet"
    assert (
        "also helped to pick them" in result.stdout
        and "BLEU did not, and finds them" in result.stdout
    )
