"""What fairseq-train says of odd data, and when it is interrupted."""

import os
import signal
from dataclasses import replace

import pytest

from tests.lm.models import TASK, save_tiny_lm, write_text
from tests.support import logged, random_lists, train, write_split

pytestmark = pytest.mark.slow
NGRAM = (
    "--task nbest_reranking --criterion kl_divergence_reranking --arch ngram_reranker "
    "--ngram-buckets 512 --optimizer adam --lr 0.1 --batch-size 8 --max-epoch 1"
).split()


def test_blank_references_are_counted_and_change_no_loss(tmp_path):
    lists, results = random_lists(30), []
    blanks = [replace(nbest, id=nbest.id + 24, references=[""]) for nbest in lists[:6]]
    for name, own in (("clean", lists[:24]), ("blank", lists[:24] + blanks)):
        for split in ("train", "valid"):
            write_split(tmp_path / name, split, own)
        results.append(train(tmp_path / name, *NGRAM, "--save-dir", tmp_path / name / "out"))
    assert logged(results[0], "valid")[0]["loss"] == logged(results[1], "valid")[0]["loss"]
    assert "6 blank references" in results[1].stdout


def test_a_tokenizer_that_does_not_suit_chinese_is_warned_of_in_every_run(tmp_path):
    lists = [replace(nbest, references=["今天下午我们在河边散步"]) for nbest in random_lists(8)]
    for split in ("train", "valid"):
        write_split(tmp_path, split, lists)
    for run in ("first", "cached"):
        flags = ["--metric-tokenize", "13a", "--save-dir", tmp_path / run]
        assert "it would be zh" in train(tmp_path, *NGRAM, *flags).stdout


def interrupt_the_first_update():
    from fairseq.trainer import Trainer

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    Trainer.train_step = lambda *_: os.kill(os.getpid(), signal.SIGINT)


def test_ctrl_c_leaves_no_traceback(data_folder, tmp_path):
    result = train(
        data_folder, *NGRAM, "--save-dir", tmp_path, check=False, prepare=interrupt_the_first_update
    )
    assert result.returncode and "Interrupted" in result.stderr and "Traceback" not in result.stderr


def test_an_error_in_the_text_starts_its_own_line(tmp_path):
    data = write_text(tmp_path / "data")
    (data / "valid.txt").unlink()
    (data / "valid.jsonl").write_text("{")
    flags = f"{TASK} --arch hf_causal_lm --criterion causal_lm --max-positions 32 --batch-size 2"
    result = train(
        data,
        *flags.split(),
        "--hf-model",
        save_tiny_lm(tmp_path / "lm"),
        "--save-dir",
        tmp_path,
        check=False,
    )
    assert result.stderr.split("\n")[-2].startswith("error: ")
