"""fairseq's DrNMT example trains and scores in a process of its own, and we must agree."""

import json
import shutil

import numpy as np
import pytest
import sacrebleu
import torch

from benchmarks.drnmt_peer import EXAMPLE
from fairseq_ext import Hypothesis, InputError, NBestList, ScoringOptions, register
from fairseq_ext.cli.main import main
from fairseq_ext.engine.precision import fast_precisions
from fairseq_ext.training.checkpoint import read_checkpoint
from tests.drnmt.workspace import SECOND_TRAIN, TRAIN, VALID, write_interactive_log
from tests.support import ROOT, export_model, finish, fork, load_reranker, logged

pytestmark = pytest.mark.slow
PRETRAINED = "--include-src --pretrained-model {pretrained}"
SCRATCH = "--embed-dim 32 --ffn-embed-dim 48 --attention-heads 2 --dropout 0"
JOINT = "--joint-classification sent"
MODELS = {
    "head": f"{PRETRAINED} --embed-dim 32",
    "head-joint": f"{PRETRAINED} --embed-dim 48 {JOINT} --num-joint-layers 2 "
    "--joint-normalize-before",
    "meanpool": f"{SCRATCH} --include-src --sentence-rep meanpool",
    "meanpool-joint": f"{PRETRAINED} --embed-dim 32 --sentence-rep meanpool {JOINT} "
    "--freeze-embeddings --n-trans-layers-to-freeze 1",
    "maxpool": f"{PRETRAINED} --embed-dim 16 --sentence-rep maxpool --target-metric ter "
    "--eval-target-metric",
    "maxpool-joint": f"{SCRATCH} --include-src --sentence-rep maxpool {JOINT} "
    "--encoder-normalize-before --activation-fn gelu_accurate",
    "no-source": f"{SCRATCH} --pretrained-model mistyped.pt",
}
RESUMED = ("head-joint", "meanpool-joint", "maxpool")
FW_WEIGHT, LENPEN = 2.5, 0.6
EXACT = ScoringOptions(device="cpu", precision="fp32")


def model_flags(workspace, name):
    return MODELS[name].format(pretrained=workspace.pretrained) + " --batch-size 3 --max-update 6"


def fine_tuning_flags(workspace):
    """Several lists in a batch, and several batches in an update."""
    return (
        f"{model_flags(workspace, 'head')} --batch-size 6 --update-freq 2 --max-update 3 "
        f"--finetune-from-model {workspace.checkpoint('head')}"
    )


def start_upstream(workspace):
    root = workspace.root
    jobs = [
        workspace.training(
            name, f"{model_flags(workspace, name)} --save-interval-updates 3", EXAMPLE
        )
        for name in MODELS
    ]
    jobs.append(workspace.training("tuned-by-upstream", fine_tuning_flags(workspace), EXAMPLE))
    for name in MODELS:
        flags = (
            f"{workspace.data} --path {workspace.checkpoint(name)} --in-text {root / 'valid.log'} "
            f"--bpe sentencepiece --sentencepiece-model {workspace.sentencepiece} --beam 3 "
            f"--batch-size 3 --fw-weight {FW_WEIGHT} --lenpen {LENPEN} --results-path {root / name}"
        )
        jobs.append(["drnmt_rerank.py", flags.split(), str(root / f"{name}-scores.json")])
    return workspace.start_jobs("upstream-jobs", jobs)


def start_hydra(workspace):
    """Upstream's own config and command, with fewer devices, hypotheses and epochs."""
    shutil.copy(workspace.pretrained, workspace.root / "soon-gone.pt")
    overrides = (
        f"-m --config-dir {EXAMPLE / 'config'} --config-name deen task.data={workspace.data}/ "
        f"task.num_data_splits=2 model.pretrained_model={workspace.root / 'soon-gone.pt'} "
        f"common.user_dir={ROOT / 'fairseq_ext'} checkpoint.save_dir={workspace.root / 'hydra'} "
        "distributed_training.distributed_world_size=1 common.fp16=false dataset.num_workers=1 "
        "task.mt_beam=3 dataset.batch_size=6 dataset.required_batch_size_multiple=3 "
        "dataset.valid_subset=valid optimization.update_freq=[1] optimization.max_epoch=3 "
        "+model.encoder_layers=2"
    )
    return fork("fairseq-hydra-train", *overrides.split(), cwd=workspace.root)


@pytest.fixture(scope="module")
def runs(workspace):
    """The output of our commands, once both plugins have done all that these tests look at."""
    upstream = start_upstream(workspace)
    hydra = finish(start_hydra(workspace))
    (workspace.root / "soon-gone.pt").unlink()
    finish(upstream)

    jobs = [workspace.training("tuned-by-us", fine_tuning_flags(workspace), "fairseq_ext")]
    for name in RESUMED:
        halfway, last = workspace.root / name / "checkpoint_1_3.pt", f"{name}-resumed"
        (workspace.root / last).mkdir()
        shutil.copy(halfway, workspace.checkpoint(last))
        flags = model_flags(workspace, name)
        if "freeze" in flags:  # Our own checkpoint must carry upstream's optimizer state on.
            jobs.append(workspace.training(last, f"{flags} --max-update 4", "fairseq_ext"))
        jobs.append(workspace.training(last, flags, "fairseq_ext"))
    ours = workspace.start_jobs("our-jobs", jobs)
    flags = f"{workspace.data} --task discriminative_reranking_nmt --user-dir fairseq_ext"
    flags += f" --batch-size 6 --log-format json --path {workspace.checkpoint('maxpool')}"
    validate = finish(fork("fairseq-validate", *flags.split()))
    finish(ours)
    return {"hydra": hydra, "validate": validate}


def scores(workspace, path, lists=VALID, options=EXACT, **files):
    return np.array(load_reranker(path, options, workspace.files | files).score(lists))


def corpus_score(metric, scores):
    picks = [nbest.texts[row.argmax()] for nbest, row in zip(VALID, scores, strict=True)]
    return metric.corpus_score(picks, [[nbest.references[0] for nbest in VALID]]).score


def assert_same_training(workspace, ours, theirs, updates):
    ours_log, their_log = (workspace.results(name)[-updates:] for name in (ours, theirs))
    for key, tolerance in {"num_updates": 0, "bsz": 0, "wpb": 0, "loss": 6e-4}.items():
        found, expected = ([float(row[key]) for row in log] for log in (ours_log, their_log))
        assert len(found) == updates and found == pytest.approx(expected, abs=tolerance), key
    found, expected = (read_checkpoint(workspace.checkpoint(n))["model"] for n in (ours, theirs))
    assert list(found) == list(expected)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_upstreams_checkpoint_gives_upstreams_scores(runs, workspace, name, fused):
    """Upstream had one list in a batch, and we have all, so joint layers keep lists apart."""
    expected = np.reshape(workspace.results(f"{name}-scores"), (len(VALID), -1))
    options = ScoringOptions(device="cpu", precision="fp32", fused=fused)
    found = scores(workspace, workspace.checkpoint(name), options=options)
    assert np.ptp(expected, axis=1).max() > 0.005
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.skipif("int8" not in fast_precisions(torch.device("cpu")), reason="needs int8")
@pytest.mark.parametrize("name", ["head-joint", "meanpool"])
def test_upstreams_checkpoint_scores_in_int8(runs, workspace, name):
    options = ScoringOptions(device="cpu", precision="int8")
    found = scores(workspace, workspace.checkpoint(name), options=options).ravel()
    expected = np.array(workspace.results(f"{name}-scores"))
    assert 0 < np.abs(found - expected).mean() < 0.1 * expected.std()


def test_the_first_updates_give_upstreams_losses_and_weights(runs, workspace):
    assert_same_training(workspace, "tuned-by-us", "tuned-by-upstream", updates=3)


@pytest.mark.parametrize("name", RESUMED)
def test_upstreams_save_dir_resumes_in_mid_epoch_with_its_optimizer(runs, workspace, name):
    assert_same_training(workspace, f"{name}-resumed", name, updates=2)


def test_hydra_runs_upstreams_config_and_rotates_the_splits(runs):
    epochs = logged(runs["hydra"], "train")
    batches = np.diff([0, *(epoch["num_updates"] for epoch in epochs)])
    assert batches.tolist() == [-(-len(lists) // 2) for lists in (TRAIN, SECOND_TRAIN, TRAIN)]


def test_validation_bleu_is_sacrebleus_and_the_pretrained_file_may_go(runs, workspace):
    found = scores(workspace, workspace.checkpoint("hydra"), dictionary="")
    last = logged(runs["hydra"], "valid")[-1]
    assert last["bleu"] == pytest.approx(corpus_score(sacrebleu.BLEU(), found), abs=1e-3)
    assert last["nlists"] == len(VALID)
    assert (workspace.root / "hydra" / "checkpoint_best.pt").exists()


def test_fairseq_validate_reads_upstreams_checkpoint_and_ter_is_not_rounded(runs, workspace):
    expected = np.reshape(workspace.results("maxpool-scores"), (len(VALID), -1))
    (record,) = logged(runs["validate"], "valid")
    assert record["ter"] == pytest.approx(corpus_score(sacrebleu.TER(), expected) / 100, abs=1e-6)


def test_fairseq_loads_our_checkpoint_without_the_pretrained_file(runs, workspace):
    from fairseq.checkpoint_utils import load_model_ensemble_and_task

    register()
    (model,), _, task = load_model_ensemble_and_task([str(workspace.checkpoint("hydra"))])
    task.load_dataset("valid")
    sample = task.dataset("valid").collater(list(map(task.dataset("valid").__getitem__, range(3))))
    found = model.eval()(**sample["net_input"]).detach()
    expected = scores(workspace, workspace.checkpoint("hydra"), VALID[:3])
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)


def feature(workspace, name):
    options = [f"{option}={path}" for option, path in workspace.files.items()]
    return ["--feature", f"reranker={workspace.checkpoint(name)}", *options]


def rerank(log, *flags):
    output = log.with_name("reranked")
    arguments = ["rerank", "--nbest", log, "--precision", "fp32", "--output", output, *flags]
    assert not main(list(map(str, arguments)))
    return output.read_text().splitlines()


@pytest.mark.parametrize("name", ["head", "meanpool"])
def test_fw_weight_and_lenpen_pick_as_drnmt_rerank_does(runs, workspace, name):
    log, rule = workspace.root / "valid.log", ["--fw-weight", FW_WEIGHT, "--lenpen", LENPEN]
    rows = (workspace.root / name / "generate-test.txt").read_text().splitlines()
    expected = [row.split("\t")[2] for row in rows]
    assert rerank(log, *feature(workspace, name), *rule) == expected
    assert rerank(log, *feature(workspace, name)) != expected != rerank(log)


def test_an_empty_hypothesis_is_reranked(runs, workspace, tmp_path):
    hypotheses = [Hypothesis("w1 w2", -900.0), Hypothesis("", -0.1)]
    write_interactive_log(tmp_path / "log", [NBestList(0, hypotheses, "w2 w1")])
    flags = [*feature(workspace, "meanpool"), "--fw-weight", 1]
    assert rerank(tmp_path / "log", *flags) == ["w1 w2"]
    assert rerank(tmp_path / "log", *flags, "--allow-faults") == [""]


def test_tuning_repeats_and_its_weights_remember_the_files(runs, workspace, tmp_path, capsys):
    project = tmp_path / "project"
    project.mkdir()
    model, pieces, symbols = (
        shutil.copy(path, project)
        for path in (workspace.checkpoint("head"), *workspace.files.values())
    )
    log = workspace.root / "valid.log"
    for output in ("weights.json", "again.json"):
        flags = (
            f"tune --nbest {log} --reference {log.with_suffix('.ref')} --output {project / output} "
            f"--precision fp32 --feature reranker={model} sentencepiece-model={pieces} "
            f"dictionary={symbols} --feature normalized=0.5"
        )
        assert not main(flags.split())
    assert (project / "weights.json").read_text() == (project / "again.json").read_text()

    record = json.loads((project / "weights.json").read_text())
    record["weights"] = {"reranker": 1.0}
    (project / "weights.json").write_text(json.dumps(record))
    moved = project.rename(tmp_path / "moved")
    expected = rerank(log, *feature(workspace, "head"))
    assert rerank(log, "--weights", moved / "weights.json") == expected

    arguments = ["rerank", "--nbest", str(log), "--weights", str(moved / "weights.json")]
    (moved / "dict.txt").write_text("other 1\n")
    assert main(arguments) and "has changed since" in capsys.readouterr().err
    (moved / "dict.txt").unlink()
    assert main(arguments) and "the dictionary of the feature" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["head-joint", "no-source"])
def test_an_export_needs_no_other_file(runs, workspace, tmp_path, name):
    flags = [word for option, path in workspace.files.items() for word in (f"--{option}", path)]
    assert not main(["export", str(workspace.checkpoint(name)), str(tmp_path / "export"), *flags])
    found = load_reranker(tmp_path / "export", EXACT).score(VALID)
    np.testing.assert_allclose(np.ravel(found), workspace.results(f"{name}-scores"), atol=1e-5)


def test_a_checkpoint_whose_pretrained_model_moved_asks_for_it(runs, workspace, tmp_path):
    state = read_checkpoint(workspace.checkpoint("head"))
    state["cfg"]["model"]["pretrained_model"] = "/moved/model.pt"
    torch.save(state, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match="/moved/model.pt is missing.*pretrained-model=FILE"):
        scores(workspace, tmp_path / "checkpoint.pt")
    files = {"pretrained-model": str(workspace.pretrained)}
    found = scores(workspace, tmp_path / "checkpoint.pt", **files)
    np.testing.assert_allclose(found.ravel(), workspace.results("head-scores"), atol=1e-5)


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("sentencepiece-model", None, "Add sentencepiece-model=FILE to its --feature"),
        ("dictionary", None, "--dictionary FILE to export"),
        ("sentencepiece-model", b"text", "not a sentencepiece model"),
        ("sentencepiece-model", b"", "not a sentencepiece model"),
        ("dictionary", b"a 1\n", "its 6 symbols are not the checkpoint's"),
        ("dictionary", b"a 1\nb\n", "given:2: expected a symbol and its count"),
        ("dictionary", b"a 1\na 1\n", "given:2: the symbol 'a' comes twice"),
    ],
)
def test_a_wrong_file_is_named(runs, workspace, tmp_path, option, content, message):
    (tmp_path / "given").write_bytes(content or b"")
    files = workspace.files | {option: "" if content is None else str(tmp_path / "given")}
    with pytest.raises(InputError, match=message):
        export_model(workspace.checkpoint("head"), tmp_path / "export", files)
    assert not (tmp_path / "export").exists()
