"""Results that are right without any flag. The texts are model-written."""

import json
import random
import sys
from pathlib import Path
from select import select
from subprocess import PIPE, Popen

import pytest
import sacrebleu

from fairseq_ext import Hypothesis, NBestList, Reranker, Weights, evaluate, read_lists, tune
from tests.support import WORDS, random_lists, save_tiny_encoder, save_tiny_teacher, write_split
from tests.tuning.test_pools import pool, rated, write_pool

TEST = "--nbest test.nbest --source test.src"
VALID = "--nbest valid.nbest --source valid.src --reference valid.ref"


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@pytest.mark.parametrize(
    ("reference", "close", "other", "tokenizer"),
    [
        ("今天下午我们在河边慢慢散步。", "今天下午我们在河边散步。", "猫在厨房里睡觉。", "zh"),
        ("私たちは川のそばを散歩しました。", "私たちは川を散歩しました。", "猫が寝る。", "char"),
        ("แมวของฉันหิวข้าวมากในตอนเช้า", "แมวของฉันหิวข้าวในตอนเช้า", "รถไฟมาช้า", "char"),
    ],
)
def test_the_tokenizer_follows_the_script(reference, close, other, tokenizer):
    lists = [NBestList(0, list(map(Hypothesis, [other, close, f"{close}!"])), None, [reference])]
    result = evaluate(lists, [close])
    expected = sacrebleu.corpus_bleu([close], [[reference]], tokenize=tokenizer).score
    assert result.translations["bleu"] == pytest.approx(expected) and expected > 50
    assert f"tok:{tokenizer}" in result.signatures["bleu"] and result.translations["ter"] < 40
    assert tune(lists).tuning["tokenize"] == tokenizer
    assert Reranker(features=["mbr=bleu"]).rerank(lists)[0].startswith(close)


def test_training_labels_follow_the_script_too(tmp_path):
    from fairseq_ext.lists.cleaning import ReadingOptions
    from fairseq_ext.training.reranking.dataset import label_split
    from fairseq_ext.training.reranking.split import NBestSplit
    from fairseq_ext.tuning.metrics import get_metric

    write_split(
        tmp_path, "train", [NBestList(0, [Hypothesis("我们散步", -1)], "s", ["我们在散步"])]
    )
    split = NBestSplit(tmp_path, "train", ReadingOptions(), needs_references=True)
    statistics = label_split(split, get_metric("bleu"), None)["statistics"]
    assert statistics.reshape(-1)[:3].tolist() == [4, 5, 4]


def test_a_gain_from_short_references_does_no_harm_elsewhere():
    def lists(count, missing, seed):
        """The decoder is right in length, but the references lack a share of their words."""
        rng = random.Random(seed)
        for index in range(count):
            words = rng.sample(WORDS, 20)
            texts = [" ".join(words[: 20 - cut]) for cut in range(2)]
            hypotheses = [Hypothesis(text, -0.1 * cut) for cut, text in enumerate(texts)]
            yield NBestList(index, hypotheses, None, [" ".join(words[: 20 - missing])])

    def bleu(**options):
        weights, test = tune(lists(40, 1, 0), **options), list(lists(20, 0, 1))
        return evaluate(test, Reranker(weights).rerank(test), metrics=[]).translations["bleu"]

    assert bleu() == pytest.approx(100) and bleu(keep_length=False) < 96


def test_weights_keep_how_the_lists_were_read(cli):
    for name in ("valid.nbest", "test.nbest"):
        Path(name).write_text(Path(name).read_text().replace(" w1", " w## 1"))
    cli("fit . out", "--remove-bpe=## ")
    picks = cli(f"rerank {TEST} --weights out").stdout
    assert "##" not in picks and picks == Path("out/test.out").read_text()


def test_a_text_that_a_model_cannot_read_whole_is_refused(cli, tmp_path):
    save_tiny_teacher(tmp_path / "model")
    start = " ".join(random.Random(0).choices(WORDS, k=130))
    write("n", json.dumps({"source": "w1", "hypotheses": [f"{start} w1", f"{start} bad"]}))
    for feature in ("reranker=model", f"similarity={save_tiny_encoder(tmp_path / 'encoder')}"):
        command = f"rerank --nbest n --feature {feature}"
        assert "--cut-long-texts" in cli(command, status=1).stderr
        assert "will be cut" in cli(f"{command} --cut-long-texts").stderr


def test_stored_columns_must_come_from_the_same_feature(cli):
    cli(f"score {VALID} --feature mbr=chrf name=m --output valid.jsonl")
    cli(f"score {TEST} --feature mbr=chrf aggregate=yes name=m --output test.jsonl")
    other = cli("tune --nbest valid.jsonl --feature mbr=bleu name=m --reuse-scores", status=1)
    assert "scored with the value 'chrf', and 'bleu' is expected" in other.stderr
    for flags in ("", "--feature mbr=chrf name=m --reuse-scores"):
        cli(f"tune --nbest valid.jsonl {flags}")
        rerank = f"rerank --weights weights.json {flags[-14:]} --nbest"
        cli(f"{rerank} valid.jsonl")
        assert "aggregate 'yes'" in cli(f"{rerank} test.jsonl", status=1).stderr


def test_stored_columns_must_come_from_the_same_model(cli, tmp_path):
    save_tiny_teacher(tmp_path / "a"), save_tiny_teacher(tmp_path / "b", layers=2)
    cli(f"score {VALID} --feature reranker=a --output valid.jsonl")
    command = "tune --nbest valid.jsonl --reuse-scores --feature"
    assert "scored with the model" in cli(f"{command} reranker=b", status=1).stderr
    cli(f"{command} reranker={Path('a').rename('moved')}")


def test_numbers_beside_lists_out_of_order_are_refused(cli):
    write("log", "H-1\t-1\tc", "H-1\t-2\td", "H-0\t-1\ta", "H-0\t-2\tb")
    write("qe", 0, 1, 1, 0)
    assert "not in source order" in cli("rerank --nbest log --feature column=qe", status=1).stderr
    cli("convert --nbest log --output sorted.jsonl")
    assert cli("rerank --nbest sorted.jsonl --feature column=qe").stdout == "b\nc\n"


def test_translations_are_matched_by_their_ids(cli):
    picks = cli(f"rerank {TEST} --feature mbr=chrf --to jsonl").stdout.splitlines()
    command = f"evaluate {TEST} --reference test.ref --json --translations"
    write("a", *picks), write("b", *picks[25:], *picks[:25]), write("c", *picks[:25] * 2)
    assert cli(f"{command} a").stdout == cli(f"{command} b").stdout
    assert "is here twice" in cli(f"{command} c", status=1).stderr


def test_weights_are_for_their_own_systems(cli):
    Weights({"system:gpt-small": 0.0, "system:gpt-large": 1.0}).save("w")
    for name in ("llama-small", "llama-large", "test.gpt-small", "test.gpt-large"):
        write(f"{name}.txt", name)
    command = "rerank --weights w --systems {0}small.txt {0}large.txt"
    assert "do not know" in cli(command.format("llama-"), status=1).stderr
    assert cli(command.format("test.gpt-")).stdout == "test.gpt-large\n"


@pytest.mark.parametrize("text", ["a\nb", "a\rb"])
def test_a_line_break_needs_json(cli, text):
    write("n", json.dumps({"hypotheses": [text]}))
    result = cli("rerank --nbest n", status=1)
    assert "--to jsonl" in result.stderr and not result.stdout
    assert json.loads(cli("rerank --nbest n --to jsonl").stdout)["text"] == text


def test_the_verdict_says_only_what_is_true(cli):
    cli(f"tune {VALID} --feature mbr=chrf")
    for split, is_overstated in (("test", False), ("valid", True)):
        flags = f"--nbest {split}.nbest --weights weights.json"
        cli(f"rerank {flags} --output picks")
        said = cli(f"evaluate {flags} --reference {split}.ref --translations picks").stdout
        assert "helped to pick" not in said and ("these very lists" in said) == is_overstated
    write_pool("data/test", rated=0.5)
    command = f"evaluate {pool('test')} {rated('test')} --translations data/test/systems/gamma.txt"
    result = json.loads(cli(f"{command} --json").stdout)
    assert f"{120 - result['unjudged']} rated sentences" in cli(command).stdout
    assert sum(row["picked"] for row in result["systems"].values()) == 120


@pytest.mark.parametrize("name", ["test.out", "weights.json", "valid.jsonl", "report.html"])
def test_fit_replaces_no_file_of_the_users(cli, name):
    write(name, "mine")
    assert "was not written by `fit`" in cli("fit . .", status=1).stderr
    assert Path(name).read_text() == "mine\n"


def test_fit_keeps_edited_weights_and_names_no_folder(cli, tmp_path):
    command = f"fit {tmp_path} {tmp_path}/out --feature column={tmp_path}/{{split}}.qe"
    for split in ("valid", "test"):
        lists = read_lists(f"{split}.nbest")
        write(f"{split}.qe", *(-text.count("bad") for nbest in lists for text in nbest.texts))
    cli(command)
    assert (
        str(tmp_path)
        not in Path("out/weights.json").read_text() + Path("out/report.html").read_text()
    )
    Path("out/weights.json").write_text(edited := Path("out/weights.json").read_text() + " ")
    assert "out/edited.weights.json" in cli(command).stderr
    assert Path("out/edited.weights.json").read_text() == edited


def test_a_lists_pick_is_the_same_alone_streamed_or_in_a_batch():
    lists = random_lists(30)
    reranker = Reranker(features=["mbr=bleu", "guards"])
    alone = [reranker.rerank([nbest])[0] for nbest in lists]
    assert reranker.rerank(lists) == alone == [each.best_text for each in reranker.stream(lists)]


def stream(*flags):
    program = Path(sys.executable).with_name("fairseq-ext")
    command = [program, "rerank", "--nbest", "-", "--stream", *flags]
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, bufsize=1)


def ask(process, *lines):
    print(*lines, sep="\n", file=process.stdin, flush=True)
    assert select([process.stdout], [], [], 60)[0], "no answer came"
    return process.stdout.readline()


def test_a_stream_answers_a_whole_list_at_once_and_a_bad_line_with_an_error():
    with stream("--beam", "2") as process:
        assert ask(process, "0 ||| a ||| -2", "0 ||| b ||| -1") == "b\n"
    with stream("--to", "jsonl") as process:
        lines = ('{"hypotheses": ["a"]}', '{"hypotheses": [', '{"hypotheses": ["c"]}')
        first, bad, last = (json.loads(ask(process, line)) for line in lines)
        process.stdin.close()
        assert process.wait() == 1
    assert (first["text"], bad["id"], last["text"]) == ("a", 1, "c") and "stdin:2" in bad["error"]
