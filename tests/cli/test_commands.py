import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

import fairseq_ext
from fairseq_ext import Reranker, Weights, evaluate, read_lists, tune
from fairseq_ext.features import FEATURES
from fairseq_ext.lists.scorer import Scorer
from tests.support import BAD_WORD, ROOT

VALID = "--nbest valid.nbest --source valid.src --reference valid.ref"
TEST = "--nbest test.nbest --source test.src"


def lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def write_quality(split):
    """A column that knows the bad word."""
    numbers = [-text.count(BAD_WORD) for n in read_lists(f"{split}.nbest") for text in n.texts]
    Path(f"{split}.quality").write_text("".join(f"{number}\n" for number in numbers))


def fewest_bad_words(split):
    return [min(n.texts, key=lambda t: t.count(BAD_WORD)) for n in read_lists(f"{split}.nbest")]


def test_tune_rerank_evaluate_agree_with_python_and_sacrebleu(cli):
    assert "cross-validated" in cli(f"tune {VALID} --feature mbr=chrf --feature guards").stdout
    cli(f"rerank {TEST} --weights weights.json --output test.out")
    weights = tune(read_lists("valid.nbest", "valid.src", "valid.ref"), ["mbr=chrf", "guards"])
    assert lines("test.out") == Reranker(weights).rerank(read_lists("test.nbest", "test.src"))

    command = "evaluate --nbest test.nbest --reference test.ref --translations test.out"
    result = json.loads(cli(f"{command} --json --html report.html").stdout)
    expected = sacrebleu.corpus_bleu(lines("test.out"), [lines("test.ref")]).score
    assert result["translations"]["bleu"] == pytest.approx(expected)
    assert result["decoder"]["bleu"] < expected < result["oracle"]["bleu"]
    assert f"{expected:.2f}" in Path("report.html").read_text(encoding="utf-8")
    text = cli(f"{command} --examples 3").stdout
    assert text.count("\n  translation ") == 3 and "tok:13a" in text and result["verdict"] in text


def test_the_examples_run_from_the_biggest_win_to_the_biggest_loss(cli):
    cli(f"rerank {TEST} --feature mbr=chrf --output test.out")
    changes = evaluate(read_lists("test.nbest", references="test.ref"), lines("test.out")).changes
    command = "evaluate --nbest test.nbest --reference test.ref --translations test.out"
    shown = json.loads(cli(f"{command} --json --examples 3").stdout)["examples"]
    gains = [change.gain for change in changes]
    assert [each["gain"] for each in shown[::2]] == [max(gains), min(gains)]


@pytest.mark.parametrize("lists", ["", "--nbest test.nbest"])
def test_any_two_outputs_are_compared(cli, lists):
    cli(f"rerank {TEST} --feature mbr=chrf --output new.out")
    cli(f"rerank {TEST} --feature normalized=-1 --output old.jsonl")
    old = cli(f"rerank {TEST} --feature normalized=-1").stdout.splitlines()
    command = f"evaluate {lists} --reference test.ref --translations new.out --baseline"
    result = json.loads(cli(f"{command} old.jsonl --json --html report.html").stdout)
    for row, texts in {"decoder": old, "translations": lines("new.out")}.items():
        expected = sacrebleu.corpus_bleu(texts, [lines("test.ref")]).score
        assert result[row]["bleu"] == pytest.approx(expected)
    assert "than old.jsonl's" in result["verdict"]
    assert "valid.ref" in cli(f"{command} valid.ref", status=1).stderr
    assert "is the output" in cli(f"{command} old.jsonl --html old.jsonl", status=1).stderr


def test_the_report_shows_the_weights_and_explains_a_negative_decoder(cli):
    texts = [text for nbest in read_lists("valid.nbest") for text in nbest.texts]
    rows = zip(lines("valid.nbest"), texts, strict=True)
    backwards = (
        f"{row.split(' ||| ')[0]} ||| {t} ||| {t.count(BAD_WORD) - 9}\n" for row, t in rows
    )
    Path("valid.nbest").write_text("".join(backwards))
    assert "decoder_score is negative" in cli(f"tune {VALID} --feature mbr=chrf").stdout
    cli("rerank --nbest valid.nbest --weights weights.json --output <a>.out")
    command = f"evaluate {VALID} --translations <a>.out --weights weights.json --html report.html"
    cli(command)
    page = Path("report.html").read_text(encoding="utf-8")
    assert "decoder_score is negative" in page and ">decoder_score</th>" in page
    assert "mbr_chrf" in page and ">mbr_chrf</th>" not in page  # It has earned no weight.
    assert "fairseq-ext evaluate --nbest" in page and "<a>" not in page


def test_reused_scores_give_the_same_weights_and_run_no_feature(cli, monkeypatch):
    features = "--feature mbr=chrf --feature guards"
    cli(f"tune {VALID} {features} --output direct.json")
    expected = cli(f"rerank {TEST} --weights direct.json").stdout
    cli(f"score {VALID} {features} --output valid.jsonl")
    cli(f"score {TEST} {features} --output test.jsonl")

    monkeypatch.delattr("fairseq_ext.features.ranks.load_feature")
    cli(f"tune --nbest valid.jsonl {features} --reuse-scores")
    assert lines("weights.json") == lines("direct.json")
    assert cli("rerank --nbest test.jsonl --weights weights.json --reuse-scores").stdout == expected
    refusal = cli(f"rerank {TEST} --weights weights.json --reuse-scores", status=1).stderr
    assert "list 0 has no stored column " in refusal


def test_without_weights_the_decoder_picks_and_ties_go_to_the_earlier(cli):
    Path("n").write_text("0 ||| a ||| -2\n0 ||| b ||| -1\n0 ||| c ||| -1\n2 ||| d ||| -1\n")
    Path("s").write_text("x\ny\nz\n")
    result = cli("rerank --nbest n --source s")
    assert result.stdout == "b\n\nd\n" and "warning: n: no hypotheses for 1 of 3" in result.stderr


def test_one_feature_picks_alone(cli):
    write_quality("test")
    result = cli(f"rerank {TEST} --feature column=test.quality")
    assert result.stdout.splitlines() == fewest_bad_words("test")


def test_a_named_column_takes_the_new_splits_file_or_a_stored_one(cli):
    write_quality("valid")
    write_quality("test")
    cli(f"tune {VALID} --feature column=valid.quality name=comet")
    refused = cli(f"rerank {TEST} --weights weights.json", status=1)
    assert "--feature column=FILE name=comet" in refused.stderr
    column = "--feature column=test.quality name=comet"
    given = cli(f"rerank {TEST} --weights weights.json {column}").stdout
    cli(f"score {TEST} {column} --output test.jsonl.gz")
    assert cli("rerank --nbest test.jsonl.gz --weights weights.json").stdout == given
    assert given.count(BAD_WORD) == " ".join(fewest_bad_words("test")).count(BAD_WORD)


def test_stored_columns_tune_like_computed_ones(cli):
    cli(f"score {VALID} --feature mbr=bleu --feature guards --output valid.jsonl")
    cli("tune --nbest valid.jsonl --output stored.json")
    cli(f"tune {VALID} --feature mbr=bleu --feature guards")
    assert Weights.load("stored.json").columns == Weights.load("weights.json").columns


def test_scores_from_a_file_are_a_target_but_never_a_feature(cli):
    write_quality("valid")
    target = "--nbest valid.nbest --target-scores valid.quality"
    cli(f"tune {target} --feature mbr=bleu")
    weights = Weights.load("weights.json")
    assert list(weights.columns) == ["decoder_score", "length", "F0", "mbr_bleu"]
    cli("rerank --nbest valid.nbest --weights weights.json --output out")
    result = json.loads(cli(f"evaluate {target} --translations out --json").stdout)
    for row, texts in (("translations", lines("out")), ("oracle", fewest_bad_words("valid"))):
        assert result[row] == {"file": pytest.approx(-np.mean([t.count(BAD_WORD) for t in texts]))}
    assert weights.tuning["tuned"] == pytest.approx(result["translations"]["file"])


@pytest.fixture
def word_models(monkeypatch):
    """In these tests a model is a file with one word, which it dislikes."""

    class WordModel(Scorer):
        needs_source = False

        def __init__(self, name):
            path = Path(name)
            self.word = (path / "word" if path.is_dir() else path).read_text()

        def score(self, lists):
            assert not any(nbest.references for nbest in lists)
            return [np.array([-text.count(self.word) for text in n.texts]) for n in lists]

    monkeypatch.setattr(FEATURES["reranker"], "load", lambda self, _: WordModel(self.value))


def test_weights_find_their_models_after_a_move_and_notice_a_change(cli, word_models, monkeypatch):
    Path("run/export").mkdir(parents=True)
    Path("run/a.pt").write_text(BAD_WORD)
    Path("run/export/word").write_text("w1")
    features = "--feature reranker=run/a.pt --feature reranker=run/export"
    cli(f"tune {VALID} {features} --output run/export/weights.json")
    assert {"reranker", "reranker2"} <= Weights.load("run/export/weights.json").columns.keys()
    expected = cli(f"rerank {TEST} --weights run/export/weights.json").stdout
    shutil.copy("run/export/weights.json", "alone.json")
    assert cli(f"rerank {TEST} --weights alone.json").stdout == expected

    Path("run").rename("moved")
    assert "is missing" in cli(f"rerank {TEST} --weights alone.json", status=1).stderr
    monkeypatch.chdir("moved")
    command = "rerank --nbest ../test.nbest --weights export/weights.json"
    assert cli(command).stdout == expected
    Path("a.pt").write_text("w2")
    assert "a.pt: the model of the feature reranker has changed" in cli(command, status=1).stderr
    assert "warning: a.pt is not the model" in cli(f"{command} --feature reranker=a.pt").stderr


def test_version_1_of_the_stored_formats_keeps_working(cli):
    Path("w").write_text(
        '{"format": "fairseq-ext weights", "version": 1, "weights": {"decoder_score": 1, '
        '"length": 0.1, "LM": 0.5, "g_copy": 9}, "features": [{"name": "g", "kind": "guards"}]}'
    )
    rows = [("Haus", 0, 0), ("house", -1, -4), ("a house", -2, -1), ("the house", -2, -2)]
    hypotheses = [{"text": t, "score": score, "features": {"LM": lm}} for t, score, lm in rows]
    record = {"version": 1, "id": 0, "source": "Haus", "hypotheses": hypotheses}
    Path("n").write_text(json.dumps(record))
    assert cli("rerank --nbest n --weights w").stdout == "a house\n"


@pytest.mark.parametrize("to", ["jsonl", "moses"])
def test_convert_loses_nothing(cli, to):
    cli(f"convert --nbest test.nbest --to {to} --output converted")
    assert list(read_lists("converted")) == list(read_lists("test.nbest"))


def test_convert_gives_other_tools_aligned_files(cli):
    columns = [
        cli(f"convert {VALID} --to {to}").stdout.splitlines()
        for to in ("sources", "plain", "references")
    ]
    lists = read_lists("valid.nbest", "valid.src", "valid.ref")
    expected = [(n.source, text, n.references[0]) for n in lists for text in n.texts]
    assert list(zip(*columns, strict=True)) == expected


def test_an_unfinished_log_converts_but_does_not_rerank(cli):
    Path("log").write_text("H-7\t-1\ta\nH-2\t-1\tb\n")
    assert [json.loads(x)["id"] for x in cli("convert --nbest log").stdout.splitlines()] == [2, 7]
    assert "6 ids are missing" in cli("rerank --nbest log", status=1).stderr


def test_a_line_break_inside_a_hypothesis_does_not_shift_the_output(cli):
    Path("n").write_text('{"hypotheses": ["a\\nb"]}\n{"hypotheses": ["c"]}\n')
    assert cli("rerank --nbest n --join-lines").stdout == "a b\nc\n"


def test_chinese_with_a_tokenizer_for_spaces_is_warned_of(cli):
    Path("zh").write_text("我们今天去公园\n", encoding="utf-8")
    command = "inspect --systems zh --reference zh"
    assert "it would be zh" in cli(f"{command} --metric-tokenize 13a").stderr
    assert cli(command).stderr == ""


def test_inspect_counts_and_shows_the_headroom(cli):
    Path("n").write_text("a b c d\na b c d\n\nx\ne f g h\ny\n")
    Path("r").write_text("a b c d\ne f g h\n")
    result = json.loads(cli("inspect --nbest n --beam 3 --reference r --json").stdout)
    counts = [result[key] for key in ("lists", "hypotheses", "duplicates", "empty_hypotheses")]
    assert (result["format"], counts) == ("plain", [2, 6, 1, 1])
    assert result["oracle_curve"]["1"] < result["oracle_curve"]["2"] == pytest.approx(100)
    assert "A perfect reranker would gain" in cli(f"inspect {VALID}").stdout
    assert "Give --reference" in cli("inspect --systems valid.ref valid.src").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rerank --nbest absent", "absent: cannot be read: No such file"),
        ("rerank --nbest .", ".: cannot be read"),
        ("rerank --nbest test.nbest --source valid.src", "valid.src: has 80 lines"),
        ("rerank --nbest - --source -", "more than one input"),
        ("rerank --nbest test.nbest --feature guards", "needs the source sentences. Give --source"),
        (f"rerank {TEST} --feature comet", "unknown feature 'comet'. Choose from reranker=MODEL"),
        (f"rerank {TEST} --feature mbr", "Write mbr=chrf|bleu"),
        (f"rerank {TEST} --feature mbr=ter", "Use mbr=chrf, bleu, comet or metricx"),
        (f"rerank {TEST} --feature guards mbr=chrf", "its own --feature"),
        (f"rerank {TEST} --feature mbr=bleu --feature mbr=chrf", "several features need weights"),
        (f"rerank {TEST} --feature column=test.src", "test.src:1: expected a number"),
        (f"rerank {TEST} --feature reranker=absent.pt", "absent.pt: no such file"),
        (f"rerank {TEST} --weights test.src", "test.src:1: this is not valid JSON"),
        (f"score {TEST}", "at least one --feature"),
        (f"tune {TEST}", "BLEU needs references"),
        (f"tune {VALID} --metric file", "Give --target-scores"),
        (f"tune {VALID} --metric-tokenize klingon", "unknown tokenizer"),
        (f"tune {VALID} --feature guards name=length", "cannot be named 'length'"),
        (f"evaluate {VALID} --translations test.ref", "test.ref: has 50 lines"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(cli, command, message):
    before = set(Path().iterdir())
    result = cli(command, "--html" if "evaluate" in command else "--output", "out", status=1)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert result.stdout == "" and set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "not a weights file"),
        ('{"version": 4, "weights": {}}', "version 4"),
        ('{"version": 1, "weights": {"length": NaN}}', "weights.length': Input should be a finite"),
        ('{"version": 1, "weights": {"length": 1}, "features": [{}]}', "damaged"),
    ],
)
def test_bad_weights_are_refused(cli, content, message):
    Path("w").write_text(content)
    assert message in cli(f"rerank {TEST} --weights w", status=1).stderr


def test_a_late_error_leaves_stdout_empty(cli):
    records = [{"source": "a", "hypotheses": ["b"] * 3000}] * 2 + [{"hypotheses": ["b"]}]
    Path("n").write_text("\n".join(map(json.dumps, records)))
    assert cli("rerank --nbest n --feature guards", status=1).stdout == ""


def shell(command, **options):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = {"PATH": path, "PYTHONPATH": str(ROOT), **ascii_locale}
    return subprocess.run(command, shell=True, capture_output=True, env=environment, **options)


def test_gzip_on_stdin_gives_utf8_in_any_locale():
    data = gzip.compress("0 ||| größer 猫 ||| -1\n".encode())
    assert shell("fairseq-ext rerank --nbest -", input=data).stdout == "größer 猫\n".encode()


def test_a_closed_pipe_is_no_error_message():
    data = "".join(f"{i} ||| {'word ' * 50} ||| -1\n" for i in range(3000)).encode()
    result = shell("fairseq-ext convert --nbest - | head -n 1", input=data)
    assert (json.loads(result.stdout)["id"], result.stderr) == (0, b"")


def test_commands_without_a_model_import_neither_torch_nor_fairseq(cli):
    commands = [f"tune {VALID} --feature mbr=chrf --threads 2", f"inspect {VALID}", "generate -h"]
    result = shell(" && ".join(f"PYTHONPROFILEIMPORTTIME=1 fairseq-ext {c}" for c in commands))
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert result.returncode == 0 and "numpy" in modules
    assert not modules & {"torch", "fairseq", "transformers"}


def test_every_public_name_exists():
    assert all(getattr(fairseq_ext, name).__name__ == name for name in fairseq_ext._PUBLIC)
