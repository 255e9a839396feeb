"""`table` gives what a loop of `tune`, `rerank` and sacrebleu gives, and runs no model twice."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from fairseq_ext import Reranker, make_table, read_lists, score_lists, tune
from fairseq_ext.features import FEATURES
from fairseq_ext.features.base import ScoringFeature
from fairseq_ext.features.spec import USAGES
from fairseq_ext.lists.formats.json_lines import to_json
from tests.support import BAD_WORD, random_lists

FILES = "--valid valid.jsonl --test test.jsonl"


def scored(count, seed, noise_seed=0):
    """Lists with MBR, and with a column that is a noisy count of the bad words."""
    lists, rng = random_lists(count, seed), np.random.default_rng(noise_seed)
    for each in (each for nbest in lists for each in nbest.hypotheses):
        each.features["hint"] = rng.normal() - each.text.count(BAD_WORD)
    return list(score_lists(lists, ["mbr=chrf"]))


def save(path, lists):
    Path(path).write_text("".join(f"{to_json(nbest)}\n" for nbest in lists))
    return lists


@pytest.fixture
def splits(cli):
    return save("valid.jsonl", scored(50, 1)), save("test.jsonl", scored(40, 2))


def bleu(texts, lists):
    return sacrebleu.corpus_bleu(texts, [[nbest.references[0] for nbest in lists]]).score


def records(path):
    with Path(path).open(newline="") as file:
        return {next(iter(record.values())): record for record in csv.DictReader(file)}


def test_each_row_is_what_tune_and_rerank_give_and_evaluate_makes_the_same_table(cli, splits):
    valid, test = splits
    cli(f"table {FILES} --group both=hint,mbr_chrf --sizes --metrics chrf")
    rows, both = records("table/table.csv"), ["hint", "mbr_chrf"]
    left_out = {"No feature": both, "Only hint": both[1:], "Only mbr_chrf": both[:1]}
    left_out |= {"All features": [], "All but hint": both[:1], "All but mbr_chrf": both[1:]}
    left_out["All but both"] = both
    assert list(rows) == ["Decoder", *left_out, "Oracle"]
    for name, exclude in left_out.items():
        weights = tune(valid, exclude=exclude)
        texts = Reranker(weights).rerank(test)
        Path(name).write_text("".join(f"{text}\n" for text in texts))
        assert float(rows[name]["bleu"]) == pytest.approx(bleu(texts, test))
        assert float(rows[name]["valid_bleu"]) == pytest.approx(weights.tuning["cross_validated"])
    assert len({row["bleu"] for row in rows.values()}) >= 5
    assert sorted(path.name for path in Path("table").iterdir())[0] == "table.csv"

    evaluate = "evaluate --nbest test.jsonl --metrics chrf --table same --translations"
    cli(evaluate, *list(left_out)[:4])
    keys = ["against", "bleu", "chrf", "bleu_p", "chrf_p", "bleu_signature"]
    for name, row in records("same/table.csv").items():
        assert [row[key] for key in keys] == [rows[name][key] for key in keys]
    cli(evaluate, "All but hint", "--baseline", "All features")
    assert records("same/table.csv")["All but hint"]["bleu_p"] == rows["All but hint"]["bleu_p"]
    least = min((row for row in rows.values() if row["against"]), key=lambda r: float(r["bleu_p"]))
    assert float(least["bleu_p_holm"]) == pytest.approx(7 * float(least["bleu_p"]))


def test_the_sweep_scores_and_tunes_each_size_anew(cli, splits):
    def best_three(lists):
        best = (
            [h for h in n.hypotheses if sum(o.score > h.score for o in n.hypotheses) < 3]
            for n in lists
        )
        return [replace(nbest, hypotheses=own) for nbest, own in zip(lists, best, strict=True)]

    cli(f"table {FILES} --exclude hint --metrics")
    sweep, rows = records("table/sweep.csv"), records("table/table.csv")
    assert list(sweep) == ["1", "2", "4", "7"]
    assert sweep["1"]["bleu"] == sweep["1"]["oracle_bleu"] == rows["Decoder"]["bleu"]
    assert sweep["7"]["bleu"] == rows["All features"]["bleu"]
    assert Path("table/sweep.pdf").read_bytes().startswith(b"%PDF")

    valid, test = map(best_three, splits)
    files = {"valid": "valid.jsonl", "test": "test.jsonl", "exclude": ["hint"], "metrics": []}
    [point] = make_table(**files, sizes=[3]).sweep
    stale, fresh = (
        bleu(Reranker(tune(valid, features, exclude=["hint"])).rerank(test), test)
        for features in ([], ["mbr=chrf"])
    )
    assert point.reranked["bleu"].mean == pytest.approx(fresh) and fresh != stale
    best = [
        max(n.texts, key=lambda t: sacrebleu.sentence_bleu(t, n.references).score) for n in test
    ]
    assert point.oracle["bleu"].mean == pytest.approx(bleu(best, test), abs=0.3)


def test_runs_give_a_mean_and_a_deviation_and_repeating_one_is_no_further_evidence(splits):
    others = save("valid2.jsonl", scored(50, 1, 7)), save("test2.jsonl", scored(40, 2, 7))
    quick = {"exclude": ["mbr_chrf"], "sizes": [], "metrics": []}
    files = {"valid": ["valid.jsonl", "valid2.jsonl"], "test": ["test.jsonl", "test2.jsonl"]}
    row = make_table(**files, **quick, seeds=2).rows[1]
    runs = [(tune(v, exclude=["mbr_chrf"], seed=s), t) for v, t in (splits, others) for s in (1, 2)]
    scores = [bleu(Reranker(weights).rerank(test), test) for weights, test in runs]
    assert row.valid.runs == pytest.approx([w.tuning["cross_validated"] for w, _ in runs])
    assert row.scores["bleu"].mean == pytest.approx(np.mean(scores))
    assert row.scores["bleu"].deviation == pytest.approx(np.std(scores, ddof=1)) != 0

    save("test.jsonl", splits[1][:8])  # So few that the p-value is not the lowest possible.
    shutil.copy("test.jsonl", "test2.jsonl")
    shutil.copy("valid.jsonl", "valid2.jsonl")
    once = make_table(valid="valid.jsonl", test="test.jsonl", **quick).rows[1].p_values["bleu"]
    assert make_table(**files, **quick).rows[1].p_values["bleu"] == pytest.approx(once, abs=0.01)
    assert once > 0.02


@pytest.fixture
def useless_model(cli, monkeypatch):
    """The feature `useless=MODEL`, which earns no weight. Return the sources that it scores."""
    seen = []

    class Useless(ScoringFeature):
        help = "0 for all"

        def score(self, lists):
            seen.extend(nbest.source for nbest in lists)
            return [np.zeros(len(nbest.hypotheses)) for nbest in lists]

    monkeypatch.setitem(FEATURES, "useless", Useless)
    monkeypatch.setitem(USAGES, "useless", "useless=MODEL")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    Path("model").mkdir()
    Path("model/weights").write_text("1")
    for split in ("valid", "test"):
        Path(f"{split}.flat").write_text("1\n" * Path(f"{split}.nbest").read_text().count("\n"))
    features = "--feature useless=model --feature column={split}.flat name=flat"
    cli(f"fit . out {features} --no-keep-length --seed 3 --metrics")
    seen.clear()
    return seen


def test_a_model_that_fit_left_out_scores_the_test_split_once(cli, useless_model):
    cli(command := "table out --sizes --metrics")
    assert useless_model == Path("test.src").read_text().splitlines()
    first, rows = Path("table/table.csv").read_text(), records("table/table.csv")
    texts = Path("out/test.out").read_text().splitlines()
    test, tuning = (
        list(read_lists("out/test.jsonl")),
        json.loads(Path("out/weights.json").read_text())["tuning"],
    )
    assert float(rows["All features"]["bleu"]) == pytest.approx(bleu(texts, test))
    assert float(rows["All features"]["valid_bleu+chrf"]) == pytest.approx(
        tuning["cross_validated"]
    )
    assert rows["Only useless"]["bleu"] == rows["Only flat"]["bleu"] == rows["No feature"]["bleu"]

    Path("model").rename("moved")
    cli(command)
    assert len(useless_model) == len(test) and Path("table/table.csv").read_text() == first

    shutil.rmtree("cache")
    assert "the model of the feature useless is missing" in cli("table out", status=1).stderr
    files = "table --valid out/valid.jsonl --test out/test.jsonl --exclude flat"
    assert "`--feature useless=MODEL name=useless`" in cli(files, status=1).stderr
    Path("moved/weights").write_text("2")
    refusal = cli("table out --feature useless=moved", status=1).stderr
    assert "useless was scored with the model" in refusal and len(useless_model) == len(test)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give the OUT of `fit`, or else a --test file"),
        ("nowhere", "nowhere: is no folder with a weights.json"),
        (f"{FILES} --route all", "--route is for the OUT"),
        ("--valid valid.jsonl --test valid.jsonl", "would overstate every gain"),
        (f"{FILES} {FILES}", "is given twice"),
        (f"{FILES} --valid test.jsonl --test valid.jsonl", "valid.jsonl: has other sentences"),
        ("--valid valid.jsonl --test test.nbest", "test.nbest: BLEU needs references"),
        ("--valid valid.jsonl --test bare.jsonl", "bare.jsonl: lacks the column hint"),
        ("--valid bare.jsonl --test valid.jsonl", "bare.jsonl: these lists have no feature"),
        (f"{FILES} --group hint,lm", "unknown feature 'lm'. Choose from hint, mbr_chrf"),
        (f"{FILES} --metric file", "valid.jsonl: holds no target scores"),
        (f"{FILES} --sizes 9", "Give a number from 1 to 7"),
        (f"{FILES} --output test.ref/in", "test.ref/in: cannot be a folder"),
        ("--valid valid.jsonl --test table.csv --output .", "is the output and also an input"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, splits, flags, message):
    save("bare.jsonl", random_lists(10, 5))
    shutil.copy("test.jsonl", "table.csv")
    assert message in cli(f"table {flags}", status=1).stderr and not Path("table").exists()
