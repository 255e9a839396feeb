"""No input is overwritten, and no odd input ends in a traceback or reaches the terminal."""

import gzip
import json
import os
from pathlib import Path

import pytest

from fairseq_ext import InputError, NBestList, Reranker, evaluate, tune
from tests.cli.test_commands import TEST, VALID, shell


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("how", ["same", "symbolic", "hard", "roundabout"])
@pytest.mark.parametrize(
    ("command", "victim"),
    [
        (f"rerank {TEST} --output", "test.nbest"),
        (f"rerank {TEST} --weights w --output", "w"),
        (f"rerank {TEST} --feature column=c --output", "c"),
        (f"rerank {TEST} --feature forward=m --output", "m/config.json"),
        ("rerank --systems a=test.src b=test.ref --output", "test.ref"),
        (f"score {TEST} --feature guards --output", "test.src"),
        (f"convert {VALID} --output", "valid.ref"),
        (f"tune {VALID} --target-scores c --output", "c"),
        (f"evaluate {VALID} --translations c --html", "c"),
        ("generate --hf-model m --source test.src --output", "test.src"),
    ],
)
def test_an_output_that_is_an_input_is_refused(cli, command, victim, how):
    Path("m").mkdir()
    for name in ("w", "c", "m/config.json"):
        Path(name).write_text('{"version": 1, "weights": {}}')
    if how in ("symbolic", "hard"):
        (os.symlink if how == "symbolic" else os.link)(victim, "link")
    before = contents()
    output = {"same": victim, "roundabout": f"m/../{victim}"}.get(how, "link")
    assert "would be overwritten" in cli(command, output, status=1).stderr
    assert contents() == before


@pytest.mark.parametrize(
    "rest", ["--nbest test.nbest >> test.nbest", "--nbest - --output test.nbest < test.nbest"]
)
def test_the_shells_redirections_are_seen_through(cli, rest):
    before = contents()
    assert b"would be overwritten" in shell(f"fairseq-ext rerank {rest}").stderr
    assert contents() == before


def test_streams_are_written_to_and_never_replaced(cli):
    Path("n").write_text("0 ||| x ||| -1\n")
    Path("link").symlink_to("/dev/stdout")
    os.mkfifo("pipe")
    rerank = "fairseq-ext rerank --nbest n --output"
    script = f"""{{ echo a; {rerank} /dev/stdout; echo b; }} > out; {rerank} link >> out
        cat pipe >> out & {rerank} pipe; wait"""
    assert shell(script).stderr == b"" and Path("out").read_text() == "a\nx\nb\nx\nx\n"
    assert Path("pipe").is_fifo() and Path("link").is_symlink()


@pytest.mark.parametrize(
    "command",
    [
        f"rerank {TEST} --output loop",
        f"rerank {TEST} --output loop/out",
        f"rerank {TEST} --weights loop",
        "rerank --nbest loop",
        f"tune {VALID} --output loop",
        f"evaluate {VALID} --translations valid.ref --html loop",
        "fit . loop",
        "fit loop out",
    ],
)
def test_a_loop_of_links_gets_one_line(cli, command):
    Path("loop").symlink_to("loop")
    assert cli(command, status=1).stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[" * 100_000, "limit of 200 levels"),
        ('{"a": 1,\n' * 200_000, "limit of 1,000,000 characters"),
        ('{"version": 1, "weights": {"length": ' + "9" * 400 + "}}", "damaged"),
        ('{"version": 1, "weights": {"length": 1e308}}', "overflow"),
        ('{"version": "1", "weights": {}}', "version is '1'. Write a whole number"),
        ('{"version": 1, "weights": {"a\\u001b[2J": 1}}', "a\\x1b[2J"),
    ],
    ids=["deep", "huge", "digits", "overflow", "version", "control"],
)
def test_odd_weights_get_one_plain_line(cli, content, message):
    Path("w").write_text(content)
    stderr = cli(f"rerank {TEST} --weights w", status=1).stderr
    assert message in stderr and stderr[:-1].isprintable()


@pytest.mark.parametrize("flag", ["--nbest", "--nbest test.nbest --source"])
def test_a_gzip_of_endless_blank_lines_is_refused(cli, flag):
    Path("bomb.gz").write_bytes(gzip.compress(b"\n" * 10**6) * 1000)
    assert "run of blank lines" in cli(f"rerank {flag} bomb.gz", status=1).stderr


def test_control_codes_in_a_warning_are_escaped(cli):
    Path("n").write_text(json.dumps({"hypotheses": {"\x1b]0;x": "a", "b": "c"}}))
    result = cli("inspect --nbest n")
    assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "lists", [[["a", "b"]], ["a"], "file", None, [NBestList(0, ["a"])], NBestList(0, [])]
)
def test_python_callers_are_told_what_lists_are(lists):
    for call in (Reranker().rerank, tune, lambda lists: evaluate(lists, ["a"])):
        with pytest.raises(InputError, match="NBestList"):
            call(lists)
