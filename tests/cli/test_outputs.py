"""What `rerank` writes besides the best line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_ext import Weights, read_lists
from tests.cli.test_commands import TEST

RECORD = {
    "id": "x",
    "source": "Haus\nHof",
    "url": {"a": [1]},
    "hypotheses": [
        {"text": "house", "score": -1, "features": {"F0": -4}},
        {"text": "house\nyard", "score": -2, "features": {"F0": -1}, "seed": 7},
        {"text": "home", "score": -3, "features": {"F0": -9}},
    ],
}


@pytest.fixture
def rerank(cli):
    Path("n").write_text(json.dumps(RECORD))
    Weights({"decoder_score": 1.0, "log_probability": 0.5}).save("w")
    return lambda *flags: cli("rerank --nbest n --weights w", *flags)


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_pick_has_its_score_its_shares_its_line_breaks_and_the_users_keys(rerank):
    [pick] = records(rerank("--to", "jsonl"))
    assert (pick["text"], pick["score"], pick["url"], pick["seed"]) == (
        "house\nyard",
        -2.5,
        {"a": [1]},
        7,
    )
    assert pick["shares"] == {"decoder_score": -2, "F0": -0.5}
    assert [r["rank"] for r in records(rerank("--to", "jsonl", "--top", 2))] == [1, 2]


def test_text_has_as_many_lines_for_each_list(rerank):
    result = rerank("--top", 4, "--join-lines")
    assert result.stdout == "house yard\nhouse\nhome\n\n"


@pytest.mark.parametrize("to", ["lists", "moses"])
def test_whole_lists_read_back_in_their_new_order(rerank, to):
    rerank("--to", to, "--output", "new", "--join-lines")
    [nbest] = read_lists("new")
    assert [h.score for h in nbest.hypotheses] == [-2.5, -3, -7.5] and nbest.texts[1:] == [
        "house",
        "home",
    ]


def test_pairs_are_the_best_and_the_worst(rerank):
    pair = {"prompt": "English: Haus\nHof\n", "chosen": "house\nyard", "rejected": "home"}
    assert records(rerank("--to", "pairs", "--prompt", "English: ")) == [pair]
    [spaced] = records(rerank("--to", "pairs", "--prompt", "{source} is: "))
    assert (spaced["prompt"], spaced["rejected"]) == ("Haus\nHof is:", " home")
    [chat] = records(rerank("--to", "pairs", "--chat-template"))
    assert chat["rejected"] == [{"role": "assistant", "content": "home"}]
    result = rerank("--to", "pairs", "--top", 1)
    assert result.stdout == "" and "No pair is written for 1 list " in result.stderr


def test_unknown_keys_pass_through_convert_and_score(rerank, cli):
    assert records(cli("convert --nbest n")) == [{"version": 1, **RECORD}]
    [scored] = records(cli("score --nbest n --feature mbr=chrf"))
    assert (scored["url"], scored["hypotheses"][1]["seed"]) == ({"a": [1]}, 7)


def test_a_stream_gives_what_a_file_gives(cli):
    command = f"rerank {TEST} --feature guards --to jsonl"
    assert cli(f"{command} --stream").stdout == cli(command).stdout
    Path("n").write_text("0 ||| a ||| -1\n2 ||| b ||| -1\n")
    assert "n:2: found id 2 where 1 was due" in cli("rerank --nbest n --stream", status=1).stderr


def test_each_list_is_answered_before_the_next_is_sent():
    command = [Path(sys.executable).with_name("fairseq-ext"), *"rerank --nbest - --stream".split()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", "60", *command], **pipes) as process:
        for text in ("a", "b"):
            print(json.dumps({"hypotheses": [text, "x"]}), file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{text}\n"
    assert process.returncode == 0
