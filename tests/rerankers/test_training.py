"""Real runs of fairseq-train on tiny models."""

import json
import math
import shutil

import numpy as np
import pytest
import sacrebleu
import torch

from fairseq_ext import InputError, Reranker, read_lists
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.training.checkpoint import read_checkpoint
from tests.support import (
    BAD_WORD,
    finish,
    fork,
    load_reranker,
    logged,
    random_lists,
    start_training,
    train,
    write_split,
)

RERANKING = (
    "--task nbest_reranking --criterion kl_divergence_reranking --target-dist-norm minmax "
    "--temperature 0.5 --optimizer adam --lr 0.003 --batch-size 10"
).split()
BY_BLEU = "--best-checkpoint-metric bleu --maximize-best-checkpoint-metric".split()
VALID = random_lists(37, seed=2)


def bleu(picks):
    chosen = [nbest.texts[pick] for nbest, pick in zip(VALID, picks, strict=True)]
    return sacrebleu.corpus_bleu(chosen, [[nbest.references[0] for nbest in VALID]]).score


def picks(checkpoint):
    scorer = load_reranker(checkpoint, ScoringOptions(device="cpu", precision="fp32"))
    return [int(scores.argmax()) for scores in scorer.score(VALID)]


def assert_same_weights(first, second, **tolerance):
    first, second = (read_checkpoint(run / "checkpoint_last.pt") for run in (first, second))
    torch.testing.assert_close(first["model"], second["model"], **tolerance)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, data_folder, encoder_folder):
    """An unbroken run, and one that stops in mid-epoch and resumes with its encoder gone."""
    root = tmp_path_factory.mktemp("runs")
    encoder = shutil.copytree(encoder_folder, root / "encoder")
    flags = [data_folder, *RERANKING, *BY_BLEU, "--arch", "hf_reranker", "--hf-model", encoder]
    unbroken = start_training(*flags, "--save-dir", root / "unbroken", "--max-update", 60)
    train(*flags, "--save-dir", root / "resumed", "--max-update", 14)
    result = finish(unbroken)
    shutil.rmtree(encoder)
    train(*flags, "--save-dir", root / "resumed", "--max-update", 60)
    return root, result


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(runs):
    root, _ = runs
    assert_same_weights(root / "unbroken", root / "resumed", rtol=0, atol=0)


def test_validation_counts_each_list_once_and_equals_sacrebleu(runs):
    root, result = runs
    last = logged(result, "valid")[-1]
    oracle = [
        np.argmax([sacrebleu.sentence_bleu(text, nbest.references).score for text in nbest.texts])
        for nbest in VALID
    ]
    decoder = [np.argmax([h.score for h in nbest.hypotheses]) for nbest in VALID]
    assert last["nlists"] == 37
    assert last["oracle_bleu"] == pytest.approx(bleu(oracle), abs=1e-3)
    assert last["decoder_bleu"] == pytest.approx(bleu(decoder), abs=1e-3)
    assert last["bleu"] == pytest.approx(
        bleu(picks(root / "unbroken/checkpoint_last.pt")), abs=1e-3
    )


def test_the_best_checkpoint_has_the_best_bleu_and_has_learned(runs):
    root, result = runs
    records = logged(result, "valid")
    best = bleu(picks(root / "unbroken/checkpoint_best.pt"))
    assert best == pytest.approx(max(record["bleu"] for record in records), abs=1e-3)
    assert best > (records[0]["decoder_bleu"] + records[0]["oracle_bleu"]) / 2


def test_fairseq_validate_loads_the_checkpoint(runs, data_folder):
    root, result = runs
    flags = "--user-dir fairseq_ext --task nbest_reranking --batch-size 7 --log-format json".split()
    path = root / "unbroken/checkpoint_last.pt"
    validated = finish(fork("fairseq-validate", data_folder, *flags, "--path", path))
    assert logged(validated, "valid")[-1]["bleu"] == logged(result, "valid")[-1]["bleu"]


def test_two_ranks_resume_and_equal_one_rank_with_two_batches(
    tmp_path, data_folder, encoder_folder
):
    # SGD, because Adam blows the rounding noise of a gradient that is truly zero up to a step.
    flags = [data_folder, *RERANKING, "--arch", "hf_reranker", "--hf-model", encoder_folder]
    flags += "--optimizer sgd --lr 0.05 --dropout 0 --batch-size 8 --joint-layers 1".split()
    single = start_training(
        *flags, "--save-dir", tmp_path / "one", "--update-freq", 2, "--max-epoch", 2
    )
    flags += (
        "--cpu --distributed-backend gloo --ddp-backend legacy_ddp --distributed-no-spawn "
        f"--distributed-world-size 2 --save-dir {tmp_path}/two"
    ).split()
    for epoch in (1, 2):
        more = ["--max-epoch", epoch, "--distributed-init-method", f"file://{tmp_path}/{epoch}"]
        ranks = [start_training(*flags, *more, "--distributed-rank", rank) for rank in (0, 1)]
        master, _ = [finish(rank) for rank in ranks]

    expected, found = logged(finish(single), "valid")[-1], logged(master, "valid")[-1]
    assert found["nlists"] == 37  # Five batches: the second rank gets a dummy.
    assert found["oracle_bleu"] == expected["oracle_bleu"]
    assert found["loss"] == pytest.approx(expected["loss"], abs=2e-4)
    assert_same_weights(tmp_path / "one", tmp_path / "two", rtol=0, atol=1e-5)


@pytest.mark.slow
def test_bf16_and_fp16_train_on_a_cpu(tmp_path, data_folder, encoder_folder):
    flags = [data_folder, *RERANKING, "--arch", "hf_reranker", "--hf-model", encoder_folder]
    flags += ["--no-save", "--max-epoch", 4]
    bf16 = start_training(*flags, "--save-dir", tmp_path, "--bf16", "--encoding", "pair")
    fp16 = "--fp16 --fp16-no-flatten-grads --fp16-init-scale 4 --no-fused-encoder".split()
    for result in (train(*flags, "--save-dir", tmp_path, *fp16), finish(bf16)):
        losses = [record["loss"] for record in logged(result, "valid")]
        assert math.isfinite(losses[0]) and losses[-1] < 0.8 * losses[0]


def test_the_ngram_model_learns_to_lower_ter(tmp_path, data_folder):
    flags = "--arch ngram_reranker --ngram-buckets 4096 --lr 0.05 --max-epoch 3".split()
    metric = "--target-metric ter --best-checkpoint-metric ter".split()
    result = train(data_folder, *RERANKING, *flags, *metric, "--save-dir", tmp_path)
    last = logged(result, "valid")[-1]
    assert last["oracle_ter"] <= last["ter"] < (last["oracle_ter"] + last["decoder_ter"]) / 2

    scores = load_reranker(tmp_path / "checkpoint_best.pt").score(VALID)
    bad_words = [text.count(BAD_WORD) for nbest in VALID for text in nbest.texts]
    centred = np.concatenate([row - row.mean() for row in scores])
    assert np.corrcoef(centred, bad_words)[0, 1] < -0.5


def test_bad_data_ends_in_one_line_without_a_traceback(tmp_path, data_folder):
    data = shutil.copytree(data_folder, tmp_path / "data")
    with (data / "train.nbest").open("a") as file:
        file.write("95 ||| w1 ||| F0= nan ||| nan\n")
    line = len((data / "train.nbest").read_text().splitlines())
    flags = ["--arch", "ngram_reranker", "--save-dir", tmp_path / "out"]
    result = train(data, *RERANKING, *flags, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: {data}/train.nbest:{line}: ")
    assert "Traceback" not in result.stderr and "Warning" not in result.stderr
    assert not list((tmp_path / "out").iterdir())


def test_the_commands_and_the_api_rerank_with_a_trained_checkpoint(runs, tmp_path):
    model = shutil.copy(runs[0] / "unbroken/checkpoint_best.pt", tmp_path)
    test = random_lists(60, seed=3)
    write_split(tmp_path, "valid", VALID)
    write_split(tmp_path, "test", test)
    (tmp_path / "elsewhere").mkdir()

    def run(command, folder="."):
        return finish(fork("fairseq-ext", *command.split(), cwd=tmp_path / folder)).stdout

    run(
        "tune --nbest valid.nbest --source valid.src --reference valid.ref "
        "--feature reranker=checkpoint_best.pt --output weights.json"
    )
    output = run(
        "rerank --nbest ../test.nbest --source ../test.src --weights ../weights.json", "elsewhere"
    )
    lists = read_lists(tmp_path / "test.nbest", tmp_path / "test.src")
    assert output.splitlines() == Reranker(tmp_path / "weights.json").rerank(lists)

    (tmp_path / "test.out").write_text(output)
    scores = json.loads(
        run("evaluate --nbest test.nbest --reference test.ref --translations test.out --json")
    )
    expected = sacrebleu.corpus_bleu(output.splitlines(), [[n.references[0] for n in test]])
    assert scores["translations"]["bleu"] == pytest.approx(expected.score, abs=0.01)
    assert scores["translations"]["bleu"] > scores["decoder"]["bleu"] + 10

    shutil.copy(runs[0] / "resumed/checkpoint_last.pt", model)
    with pytest.raises(InputError, match="has changed since the weights were tuned"):
        Reranker(tmp_path / "weights.json")
