"""Pools of named systems, with people's scores, from the command line."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext import Weights, fit, read_lists
from tests.support import BAD_WORD
from tests.tuning.test_checks import SHARED, needs_shared

FAULT_RATES = {"alpha": 0.3, "beta.2": 0.15, "gamma": 0.22, "delta": 0.4}


def write_pool(folder, size=120, seed=0, rated=1.0):
    """People count the bad words, and `qe.tsv` is a blurred view of that."""
    rng, folder = random.Random(seed), Path(folder)
    (folder / "systems").mkdir(parents=True)
    vocabulary = [f"{a}{b}o" for a in "klmn" for b in "prstuv"]
    words = [rng.choices(vocabulary, k=8) for _ in range(size)]
    files = {"source.txt": [" ".join(row)[::-1] for row in words]}
    files["reference.txt"] = [" ".join(row) for row in words]
    files["documents.tsv"] = [f"{['news', 'chat'][i // 4 % 2]}\tdoc{i // 4}" for i in range(size)]
    files["human.tsv"], files["qe.tsv"] = ["system\tline\tscore"], ["system\tline\tscore"]
    for name, rate in FAULT_RATES.items():
        texts = [" ".join(BAD_WORD if rng.random() < rate else w for w in row) for row in words]
        files[f"systems/{name}.txt"] = texts
        for line, text in enumerate(texts, 1):
            files["qe.tsv"].append(f"{name}\t{line}\t{rng.gauss(-text.count(BAD_WORD), 0.5)}")
            if rng.random() < rated:
                files["human.tsv"].append(f"{name}\t{line}\t{-text.count(BAD_WORD)}")
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


def pool(split, names=tuple(FAULT_RATES)):
    return "--systems " + " ".join(f"data/{split}/systems/{name}.txt" for name in names)


def qe(split):
    return f"--feature column=data/{split}/qe.tsv name=qe"


def rated(split):
    return f"--target-scores data/{split}/human.tsv --documents data/{split}/documents.tsv"


@pytest.fixture
def data(cli):
    write_pool("data/valid", seed=1)
    write_pool("data/test", seed=2)


def mean_score(path):
    return -np.mean([line.count(BAD_WORD) for line in Path(path).read_text().splitlines()])


def test_the_order_of_the_systems_changes_nothing(cli, data):
    outputs = set()
    for seed in range(3):
        orders = (random.Random(seed + k).sample(list(FAULT_RATES), 4) for k in (0, 10, 20))
        tuned = cli(
            f"tune {pool('valid', next(orders))} {rated('valid')} {qe('valid')} --feature mbr=chrf"
        )
        cli(
            f"rerank {pool('test', next(orders))} {qe('test')} --weights weights.json",
            "--output",
            "out.jsonl",
        )
        judged = cli(
            f"evaluate {pool('test', next(orders))} {rated('test')} --translations out.jsonl",
            "--weights",
            "weights.json",
        )
        outputs.add(
            (
                tuned.stdout,
                Path("weights.json").read_text(),
                Path("out.jsonl").read_text(),
                judged.stdout,
            )
        )
    assert len(outputs) == 1 and "better than beta.2's" in judged.stdout
    assert (
        "over 30 documents" in judged.stdout and "chat" in judged.stdout and "95%:" in tuned.stdout
    )


def test_the_baseline_is_the_tuning_sets_best_or_a_named_one(cli, data):
    command = (
        f"evaluate {pool('test')} {rated('test')} --translations data/test/systems/gamma.txt --json"
    )
    result = json.loads(cli(command).stdout)
    assert (
        result["baseline"] == "beta.2" and "best single system on these lists" in result["verdict"]
    )
    for name, row in result["systems"].items():
        assert row["score"] == pytest.approx(mean_score(f"data/test/systems/{name}.txt"))
    picked = {name: row["picked"] for name, row in result["systems"].items()}
    assert sum(picked.values()) == 120 and picked["gamma"] > 100
    named = json.loads(cli(f"{command} --baseline delta").stdout)
    assert named["decoder"]["file"] == pytest.approx(mean_score("data/test/systems/delta.txt"))
    cli(f"tune {pool('valid')} {rated('valid')} --baseline alpha")
    assert json.loads(cli(f"{command} --weights weights.json").stdout)["baseline"] == "alpha"
    assert "unknown system 'omega'" in cli(f"{command} --baseline omega", status=1).stderr


def test_an_unknown_or_missing_system_is_named_and_can_be_renamed(cli, data):
    cli(f"tune {pool('valid')} {rated('valid')} --feature mbr=chrf")
    expected = cli(f"rerank {pool('test')} --weights weights.json").stdout
    shutil.copy("data/test/systems/delta.txt", "new.txt")
    command = f"rerank --weights weights.json {pool('test', ['alpha', 'beta.2', 'gamma'])}"
    assert "lack the system delta" in cli(command, status=1).stderr
    assert "do not know the system new" in cli(command, "new.txt", status=1).stderr
    assert cli(command, "delta=new.txt").stdout == expected


@pytest.mark.parametrize("pattern", ["{split}.{name}", "{split}.{name}.de", "{name}/{split}.txt"])
def test_files_that_are_named_after_their_split_still_match(cli, data, pattern):
    paths = {}
    for split in ("valid", "test"):
        paths[split] = [Path(pattern.format(split=split, name=name)) for name in ("alpha", "gamma")]
        for path, name in zip(paths[split], ("alpha", "gamma"), strict=True):
            path.parent.mkdir(exist_ok=True)
            shutil.copy(f"data/{split}/systems/{name}.txt", path)
    cli("tune --reference data/valid/reference.txt --systems", *paths["valid"])
    picks = cli("rerank --weights weights.json --systems", *reversed(paths["test"])).stdout
    assert picks == paths["test"][1].read_text()


def test_sparse_scores_are_shared_by_equal_texts_and_the_rest_is_counted(cli):
    for name, text in {
        "a": "x\ny\nz\n",
        "b": "x\nq\nr\n",
        "c": "x\ns\nr\n",
        "out": "x\ns\nr\n",
    }.items():
        Path(name).write_text(text)
    Path("t").write_text(
        "system\tline\tscore\na\t1\t1\nb\t1\t4\na\t2\t5\na\t3\t1\nb\t3\t7\nc\t2\tNone\n"
    )
    command = "evaluate --systems a b c --target-scores t --translations out --baseline a --json"
    result = json.loads(cli(command).stdout)
    assert (result["decoder"], result["translations"]) == ({"file": 1.75}, {"file": 4.75})
    assert result["unjudged"] == 1
    shown = cli(command.replace("--json", "--html page")).stdout
    assert "Among the 2 with a score, 1 translation differs" in shown
    assert "1 of 2 scored translations differ" in Path("page").read_text()
    assert (
        "lacks 2 scores, the first for b on line 2"
        in cli("rerank --systems a b c --feature column=t", status=1).stderr
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a\t0\t1", "t:2: expected a system and a line"),
        ("a\t1\tx", "t:2: expected a number"),
        ("z\t1\t1", "has scores for z"),
        ("a\t9\t1", "up to line 9"),
    ],
)
def test_a_bad_table_is_refused(cli, rows, message):
    for name in "ab":
        Path(name).write_text(f"{name}\n")
    Path("t").write_text(f"system\tline\tscore\n{rows}\n")
    assert message in cli("inspect --systems a b --target-scores t", status=1).stderr


def test_the_thinner_the_data_the_more_often_the_baseline_is_kept(cli):
    write_pool("data/test", 400)
    best, kept = Path("data/test/systems/beta.2.txt").read_text().splitlines(), []
    for size in (12, 600):
        write_pool(f"data/{size}", size, seed=size)
        cli(f"tune {pool(size)} {rated(size)} {qe(size)} --baseline beta.2")
        picks = cli(
            f"rerank {pool('test')} {qe('test')} --weights weights.json"
        ).stdout.splitlines()
        kept.append(sum(a == b for a, b in zip(picks, best, strict=True)))
    assert kept[0] > kept[1]


@pytest.mark.parametrize("references", ["", "--reference data/test/reference.txt"])
@pytest.mark.parametrize("shifted", FAULT_RATES)
def test_inspect_names_a_shifted_system_and_its_line(cli, data, shifted, references):
    assert "Nothing suggests" in cli(f"inspect {pool('test')} {references}").stdout
    path = Path(f"data/test/systems/{shifted}.txt")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:70], *lines[71:], "w1\n"]))
    [problem] = json.loads(cli(f"inspect {pool('test')} {references} --json").stdout)[
        "misalignment"
    ]
    assert problem.startswith(f"The system {shifted} looks") and "1 line further up" in problem
    assert abs(int(problem.split("line ")[1].split(",")[0]) - 71) <= 2


def test_several_translations_are_each_compared(cli, data):
    files = [f"data/test/systems/{name}.txt" for name in ("alpha", "gamma", "delta")]
    command = f"evaluate {pool('test')} {rated('test')} --translations {files[0]}"
    command += f" --translations {files[1]} {files[2]}"
    results = json.loads(cli(f"{command} --json --html report.html").stdout)
    assert {n: r["translations"]["file"] for n, r in results.items()} == {
        n: pytest.approx(mean_score(n)) for n in files
    }
    page = Path("report.html").read_text()
    assert page.count("<h2>Systems") == page.count("<h2>Domains") == 3
    printed = cli(command).stdout
    assert all(f"\n{name}  " in printed and f"\n{name}:" in printed for name in files)
    assert "3 comparisons by Holm's method" in printed


def test_systems_as_json_lines_keep_their_line_breaks_and_keys(cli):
    for name in "ab":
        Path(f"{name}.jsonl").write_text(
            json.dumps({"doc_id": "d", "answer": f"{name}\n\nx", "cost": 3})
        )
    assert "--text-key" in cli("rerank --systems a.jsonl b.jsonl", status=1).stderr
    pick = json.loads(cli("rerank --systems a.jsonl b.jsonl --text-key answer --to jsonl").stdout)
    assert (pick["text"], pick["system"], pick["cost"]) == ("a\n\nx", "a", 3)
    Path("b.jsonl").write_text(json.dumps({"doc_id": "e", "answer": "b"}))
    assert "one order" in cli("rerank --systems a.jsonl b.jsonl --text-key answer", status=1).stderr


@pytest.mark.parametrize("share", [1.0, 0.5])
def test_fit_takes_a_pools_folder(cli, share):
    for seed, split in enumerate(("valid", "test")):
        write_pool(f"data/{split}", seed=seed, rated=share)
        Path(f"data/{split}/reference.txt").unlink()
    result = cli("fit data out")
    weights = Weights.load("out")
    assert weights.columns["qe"] > 0 and "human" not in weights.columns
    assert (
        f"better than {weights.tuning['baseline']}'s" in result.stdout
        and "name=qe" in result.stdout
    )
    picks = cli(
        f"rerank {pool('test')} --source data/test/source.txt {qe('test')} --weights out"
    ).stdout
    assert picks == Path("out/test.out").read_text()
    assert cli("fit data out").stdout == result.stdout
    assert next(read_lists("out/test.jsonl")).document == "doc0"


@needs_shared
@pytest.mark.slow
def test_people_prefer_the_picks_to_the_best_system_of_wmt20(tmp_path):
    result = fit(SHARED / "data/pools/mqm20-en-de", tmp_path).evaluation
    assert result.translations["file"] > result.decoder["file"] == pytest.approx(-2.12, abs=0.01)
