"""Warnings of data that would mislead, and their silence on ordinary data."""

import json
import unicodedata
from pathlib import Path

import pytest

from fairseq_ext import Hypothesis, NBestList, evaluate, inspect_lists, read_lists, tune
from tests.support import ROOT

SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is not here")
TEXTS = [
    f'Der Bäcker sagt "ja" und kauft am {day}. Mai ein T-Shirt, das rot ist.' for day in range(30)
]
STYLES = {
    "tokenized": lambda text: (
        text.replace("-", " @-@ ").replace(",", " ,").replace("ist.", "ist .")
    ),
    "lowercased": str.lower,
    "escaped": lambda text: text.replace('"', "&quot;"),
    "in decomposed": lambda text: unicodedata.normalize("NFD", text),
}


def lists_of(hypotheses, references):
    pairs = enumerate(zip(hypotheses, references, strict=True))
    return [
        NBestList(i, [Hypothesis(h, -1), Hypothesis(f"{h} x", -2)], None, [r])
        for i, (h, r) in pairs
    ]


@pytest.mark.parametrize("style", STYLES)
def test_lists_in_another_style_are_warned_of_and_earn_no_verdict(style, caplog):
    styled = [STYLES[style](text) for text in TEXTS]
    for call in (tune, inspect_lists, lambda lists: evaluate(lists, TEXTS)):
        caplog.clear()
        result = call(lists_of(styled, TEXTS))
        assert f"the hypotheses are {style}" in caplog.text
    assert result.verdict.startswith("No verdict") and not result.is_testable

    inspect_lists(lists_of(TEXTS, styled))
    assert f"the references are {style}" in caplog.text
    caplog.clear()
    assert evaluate(lists_of(styled, styled), styled).unfair is None and caplog.text == ""


GERMAN = [
    "Der Kessel steht auf dem Herd.",
    "Mein Nachbar repariert alte Fahrräder.",
    "Der Zug fährt am Mittag ab.",
]
FERRY = ["Die Fähre fährt bei Nebel nicht.", "Bitte schließen Sie das Tor."]
DOG = ["Der Hund schläft im Garten.", "Morgen wird es schneien."]
MBR = "--source test.src --feature mbr=chrf"
JUDGE = "--nbest test.nbest --translations test.out --reference"


@needs_shared
@pytest.mark.parametrize(
    ("folder", "command", "stdout", "stderr"),
    [
        ("tokenized-lists", f"evaluate {JUDGE} test.ref", "No verdict", "hypotheses are tokenized"),
        ("all-think", f"rerank --nbest batch.jsonl {MBR}", FERRY, "thinking"),
        ("end-tokens", "inspect --nbest test.jsonl --reference test.ref", "100.00", ""),
        ("one-sample-a-request", f"rerank --nbest responses.jsonl --beam 3 {MBR}", DOG, ""),
        (
            "blank-second-reference",
            "evaluate --nbest test.jsonl --translations test.out --reference ref0 ref1",
            "nrefs:var",
            "",
        ),
        (
            "nfd-system",
            "inspect --systems b.txt a.txt c.txt --reference test.ref",
            "a       100.00",
            "normalized",
        ),
        ("wmt-xml", "inspect --systems a.xml b.xml c.xml --reference ref.xml", "9.93", ""),
        (
            "mtme-scores",
            "inspect --systems sysA.txt sysB.txt --target-scores en-de.mqm.seg.score",
            "-0.3667",
            "",
        ),
        ("wmt25-pool", "inspect --nbest pool.jsonl", "sysA    100.00", ""),
        ("eole", "rerank --nbest pred.txt --beam 2 --source test.src", GERMAN, ""),
        ("alignments", "rerank --nbest opennmt-py.txt --beam 2 --source test.src", GERMAN, ""),
        ("joined-twice", "rerank --nbest generate.log --source test.src", GERMAN, "H- lines"),
        (
            "sockeye-blank",
            "rerank --nbest test.json --source test.src",
            [GERMAN[0], "", GERMAN[1]],
            "",
        ),
        (
            "tab-references",
            f"evaluate {JUDGE} refs.tsv",
            [],
            "error: refs.tsv: 3 of its 3 lines hold a tab",
        ),
        ("subword-marks", "rerank --nbest joiner.txt --beam 2", GERMAN, "subwords are joined"),
        ("subword-marks", "rerank --nbest joiner.txt --beam 2 --remove-bpe opennmt", GERMAN, ""),
        (
            "subword-marks",
            "rerank --nbest bytes.txt --beam 1 --remove-bpe sentencepiece",
            ["Der Preis ist 5 €."],
            "",
        ),
        ("chinese-mbr", "rerank --nbest test.jsonl --feature mbr=bleu", "散步", ""),
        (
            "documents",
            "rerank --nbest docs.jsonl --feature mbr=chrf --to jsonl",
            "\\n\\nEs regnete",
            "",
        ),
        (
            "documents",
            "rerank --systems a.jsonl b.jsonl c.jsonl --feature mbr=chrf",
            [],
            "error: a text for source 1 holds a line break",
        ),
    ],
)
def test_the_reported_cases(cli, monkeypatch, folder, command, stdout, stderr):
    monkeypatch.chdir(SHARED / "cases" / folder)
    result = cli(command, status=int(stderr.startswith("error")))
    assert (
        stdout in result.stdout if isinstance(stdout, str) else result.stdout.splitlines() == stdout
    )
    assert stderr in result.stderr


@needs_shared
def test_the_reported_blocked_beam(cli):
    case, gains = SHARED / "cases/blocked-beam", []
    for name in ("valid.clean", "valid.blocked"):
        flags = f"--beam 6 --reference {case}/all.ref --feature column={case}/valid.qe name=qe"
        stderr = cli(f"tune --nbest {case}/{name} {flags}").stderr
        record = json.loads(Path("weights.json").read_text())
        gains.append(record["tuning"]["cross_validated_gain"])
    assert (
        record["weights"]["qe"] > 0
        and abs(gains[0] - gains[1]) < 0.3
        and "-inf or the like" in stderr
    )


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["nbest/multi30k", "nbest/news", "wmt22", "pools/wmt24-en-cs/valid", "pools/wmt24-en-zh/test"],
)
def test_ordinary_data_raises_no_alarm(name, caplog):
    folder = SHARED / "data" / name
    if name.startswith("nbest"):
        lists = read_lists(*folder.glob("valid.nbest*"), folder / "valid.src", folder / "valid.ref")
    else:
        lists = read_lists(
            sorted(folder.glob("systems/*")), *folder.glob("source.*"), sorted(folder.glob("ref*"))
        )
    result = inspect_lists(lists)
    assert (result.misalignment, caplog.text) == ([], "")
