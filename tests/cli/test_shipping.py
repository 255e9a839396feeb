"""A glossary, a risk for each pick, and the picks to review. The texts are model-written."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, Weights, tune
from fairseq_ext.tuning.risk import area_under_curve
from tests.cli.test_defaults import write
from tests.support import BAD_WORD, random_lists
from tests.tuning.test_pools import pool, qe, rated, write_pool

SOURCE = "Move the old files to the recycle bin."
USUAL = [
    "Verschiebe die alten Akten in den Mülleimer.",
    "Verschiebe die alten Akten zum Mülleimer.",
]
WITH_TERMS = "Schieb alte Dateien in den Papierkorb."


@pytest.fixture
def systems(cli):
    for name, text in zip("abc", [*USUAL, WITH_TERMS], strict=True):
        write(name, text)
    write("src", SOURCE)
    return "--systems a b c --source src"


@pytest.mark.parametrize(
    "glossary",
    [
        "file\tDatei\nrecycle bin\tPapierkorb\nbin\tTonne",
        '\ufeffEnglish;German;Note\r\n"File";"Datei";noun\r\n;;\r\nrecycle bin;Abfall|Papierkorb;',
        "Our terms\nnote,Target term,Source term\n"
        "x,Dokument,file\n,Datei,file\n,Papierkorb,Recycle Bin",
        'ID,English,German\n1,file,"Dokument\nDatei"\n2,recycle bin,Papierkorb',
        '{"terms": {"file": "Datei", "recycle bin": ["Abfall", "Papierkorb"]}}',
    ],
)
def test_the_hypothesis_that_meets_more_terms_wins(cli, systems, glossary):
    write("terms", glossary)
    assert cli(f"rerank {systems}").stdout.strip() in USUAL
    result = cli(f"rerank {systems} --glossary terms")
    assert result.stdout.strip() == WITH_TERMS and "meet 2 of 2 terms" in result.stderr
    write("picks", WITH_TERMS)
    command = f"evaluate {systems} --reference a --translations picks --glossary terms"
    assert "They meet 100% of the 2 terms, and a 0%." in cli(command).stdout


def test_a_term_does_not_excuse_a_gross_fault():
    reranker = Reranker(glossary={"file": "Datei"})
    assert (
        reranker.choose(["Datei {x} öffnen", "Akte {name} öffnen"], "Open file {name}").index == 1
    )


@pytest.mark.parametrize(
    ("glossary", "message"),
    [
        ("file\tDatei\nbin\t", "terms:2: expected a term and"),
        ('{"terms": {}}\n' * 2, "has 2 lines for 1 source"),
        ("", "holds no terms"),
        ("en\tfr\tde\nfile\tfichier\tDatei", "more than two languages"),
    ],
)
def test_a_bad_glossary_is_refused(cli, systems, glossary, message):
    write("terms", glossary)
    assert message in cli(f"rerank {systems} --glossary terms", status=1).stderr


def test_when_every_candidate_is_broken_the_pick_is_flagged(cli):
    write(
        "n",
        json.dumps({"source": "Hi <b>{name}</b>", "hypotheses": ["<script>{nom}</script>", ""]}),
    )
    result = cli("rerank --nbest n --html page.html")
    assert "1 needs a review" in result.stderr and "(line 1)" in result.stderr
    page = Path("page.html").read_text()
    assert "&lt;script&gt;{nom}" in page and "<script>" not in page
    pick = json.loads(cli("rerank --nbest n --to jsonl").stdout)
    assert (pick["faults"], pick["review"], pick["risk"]) == (["markup"], True, None)
    survey = json.loads(cli("inspect --nbest n --json").stdout)["survey"]
    assert survey["lines_to_review"] == [1] and survey["systems"]["all hypotheses"]["faulty"] == 2
    assert "learned a risk" in cli("rerank --nbest n --max-risk 0.1", status=1).stderr


def test_risks_are_calibrated_and_tell_bad_picks_from_good(cli):
    write_pool("data/valid", size=300, seed=1), write_pool("data/test", size=300, seed=2)
    said = cli("fit data out --bad-at=-1").stdout
    flags = f"{pool('test')} --source data/test/source.txt --weights out"
    result = cli(f"rerank {flags} {qe('test')} --max-risk 0.2 --output picks.jsonl")
    picks = [json.loads(line) for line in Path("picks.jsonl").read_text().splitlines()]
    risks, is_bad = (
        np.array([p["risk"] for p in picks]),
        np.array([BAD_WORD in p["text"] for p in picks]),
    )
    assert abs(risks.mean() - is_bad.mean()) < 0.06 and roc_auc_score(is_bad, risks) > 0.85
    assert all(p["review"] for p in picks if p["risk"] > 0.2)
    assert f"{sum(p['review'] for p in picks)} need a review" in result.stderr
    judged = json.loads(
        cli(f"evaluate {flags} {rated('test')} --translations picks.jsonl --json").stdout
    )
    assert judged["risk"]["auc"] == pytest.approx(roc_auc_score(is_bad, risks))
    assert [0.2, (risks <= 0.2).sum(), is_bad[risks <= 0.2].sum()] in judged["risk"]["rows"]
    assert "picks that pass" in said and "picks that pass" in Path("out/report.html").read_text()


def test_a_feature_may_serve_the_risk_alone(cli):
    """How hard a source is changes no pick."""
    rng = random.Random(0)
    for split in ("valid", "test"):
        hardness = [rng.random() for _ in range(200)]
        write(f"{split}.nbest", *(f"{i} ||| {text} ||| -1" for i in range(200) for text in "ab"))
        write(f"{split}.scores", *(-10 * hard for hard in hardness for _ in "ab"))
        write(f"{split}.hard", *(hard for hard in hardness for _ in "ab"))
        write(f"{split}.noise", *(rng.random() for _ in range(400)))
        Path(f"{split}.src").unlink(), Path(f"{split}.ref").unlink()
    cli(
        "fit . out --feature column={split}.hard name=hard "
        "--feature column={split}.noise name=noise"
    )
    weights = Weights.load("out")
    assert [spec.name for spec in weights.features] == ["hard"] and weights.columns["hard"] == 0
    assert weights.risk.auc > 0.95
    assert "cannot tell good picks from bad" in cli("fit . blind").stdout


def test_the_area_under_the_curve_equals_scikit_learns():
    generator = np.random.default_rng(0)
    risks, is_bad = generator.integers(5, size=200) / 5, generator.random(200) < 0.3
    assert area_under_curve(risks, is_bad) == pytest.approx(roc_auc_score(is_bad, risks))


def test_one_line_serves_a_string():
    def formality(text):
        return "Sie" in text

    def brevity(source, text):
        return -abs(len(text) - len(source))

    texts = ["Komm her!", "Kommen Sie her!", "<think>Hm.</think>Come here!"]
    assert Reranker(features=[formality]).choose(texts, source="Come here!").index == 1
    choice = Reranker(
        {"formality": 1, "brevity": 1, "guards": 5}, [formality, brevity, "guards"]
    ).choose(texts, "Come here!")
    assert (choice.text, choice.index, choice.faults, choice.review) == ("Komm her!", 0, [], False)
    assert Reranker({"system:a": 0, "system:b": 1}).choose({"a": "x", "b": "y"}).text == "y"
    with pytest.raises(InputError, match="Return a finite number"):
        Reranker(features=[lambda text: None]).choose(texts)


def test_weights_do_not_demand_a_generators_column_that_adds_nothing():
    def badness(text):
        return -text.count(BAD_WORD)

    lists = random_lists(150, seed=4)
    for hypothesis in (each for nbest in lists for each in nbest.hypotheses):
        hypothesis.features["log_probability"] = hypothesis.score * len(hypothesis.text.split())
    reranker = Reranker(tune(lists, [badness]), [badness])
    choice = reranker.choose([f"w1 {BAD_WORD} w3 w4", "w1 w2 w3 w4"])
    assert choice.index == 1 and 0 < choice.risk < 1
    bare = NBestList(0, [Hypothesis("w1", -1)])
    assert reranker.rerank([bare]) == ["w1"]


def test_the_page_shows_where_engines_differ_and_what_it_has_not_checked(cli):
    Path("source.txt").write_text("Open the door\nDo not close this window\nClose the door\n")
    right = "Schließen Sie dieses Fenster nicht"
    for name, text in {"A": "Fenster <zu> machen", "B": right, "C": right}.items():
        Path(f"{name}.txt").write_text(f"Öffne die Tür\n{text}\nSchließe die Tür\n", "utf-8")
    result = cli("rerank --systems A.txt B.txt C.txt --source source.txt --html review.html")
    page = Path("review.html").read_text("utf-8")
    assert "0 need a review. The page is review.html" in result.stderr
    assert "not meaning or grammar" in page and "Fenster &lt;zu&gt; machen" in page
    assert "Line 2, from B" in page and "Line 1" not in page
