"""What needs a review, and the risk of picks that no feature made. The texts are model-written."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

from fairseq_ext import Hypothesis, NBestList, Reranker, Weights, tune
from fairseq_ext.api.tuning import risk_without_tuning
from fairseq_ext.faults.fired import FiredGuards
from fairseq_ext.faults.guards import run_guards
from fairseq_ext.lists.merging import merge
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.tuner import TuningSettings
from tests.cli.test_defaults import write

CASES = [  # A source, its translation, and whether a translator must see it.
    ("Wait 15 minutes.", "Warte 15 Minuten.", False),
    ("Wait 15 minutes.", "Warte 50 Minuten.", True),
    ("Open the file.", "Öffne die Akte.", True),
    ("The train is late. We will have to wait for it.", "Der Zug ist spät.", True),
    ("Undo it.", "Machen Sie bitte den zuletzt ausgeführten Schritt wieder rückgängig.", False),
]


def test_every_output_asks_for_the_same_reviews(cli):
    sources, texts, wanted = zip(*CASES, strict=True)
    write("n", *(json.dumps({"source": s, "hypotheses": [t]}) for s, t, _ in CASES))
    write("terms", "file\tDatei")
    command = "rerank --nbest n --glossary terms"
    picks = list(map(json.loads, cli(f"{command} --to jsonl").stdout.splitlines()))
    assert tuple(pick["review"] for pick in picks) == wanted
    assert picks[-1]["faults"] == ["length_ratio"]
    assert "3 need a review, for a fault or a missed term (lines 2, 3, 4)" in cli(command).stderr
    reranker = Reranker(glossary={"file": "Datei"})
    chosen = [reranker.choose([text], source) for source, text in zip(sources, texts, strict=True)]
    assert tuple(choice.review for choice in chosen) == wanted
    cli(f"{command} --html page.html")
    to_review, rest = Path("page.html").read_text("utf-8").split("Of unusual length")
    assert all(f"Line {line}" in to_review for line in (2, 3, 4)) and "Line 5" in rest
    assert "<em>omission</em> is a dropped sentence" in rest  # The statistics come last.
    assert "2 need a review, for a fault (lines 2, 4)" in cli("rerank --nbest n").stderr


def test_the_page_shows_the_best_ranked_others_and_counts_the_rest(cli):
    write("source", "A house")
    for name in "abcdefgh":
        write(f"{name}.txt", f"Ein Haus {name}")
    Weights({f"system:{name}": float(place) for place, name in enumerate("abcdefgh")}).save("w")
    systems = [f"{name}.txt" for name in "abcdefgh"]
    cli("rerank --source source --weights w --html page.html --systems", *systems)
    page = Path("page.html").read_text("utf-8")
    assert re.findall(r"<dt>(\w)</dt>", page) == list("gfedc") and "2 more are not shown" in page


def test_hypotheses_without_a_system_go_by_rank_and_their_row_counts_no_picks(cli):
    write("n", json.dumps({"source": "A house", "hypotheses": ["Ein Haus", "Ein Bau", "Das Haus"]}))
    cli("rerank --nbest n --html page.html")
    page = Path("page.html").read_text("utf-8")
    assert re.findall(r"<dt>(Choice .)</dt>", page) == ["Choice 2", "Choice 3"]
    assert re.findall(r'<td data-title="picked"[^>]*>(.*?)</td>', page) == ["", "1"]


def test_the_guards_of_one_hypothesis_are_those_of_its_whole_list():
    source = "We waited 15 minutes at the old station. Then the train came at last."
    texts = [
        "Wir warteten 15 Minuten am alten Bahnhof. Dann kam endlich der Zug.",
        "Wir warteten 50 Minuten am alten Bahnhof. Dann kam der Zug endlich.",
        "Wir warteten 15 Minuten am alten Bahnhof.",
        "Nous avons attendu 15 minutes à la vieille gare. Puis le train est enfin arrivé.",
    ]
    whole = run_guards(texts, source)
    found = [FiredGuards(texts, source).of(index) for index in range(4)]
    assert found == [[name for name in whole if whole[name][index]] for index in range(4)]
    assert found[0] == [] and "language" in found[3]


def doubting_lists(count, seed):
    """The lower a model's score, the more words of its translation are wrong."""
    rng, lists = random.Random(seed), []
    for index in range(count):
        doubt, words = rng.random(), ["".join(rng.sample("abcdefghij", 4)) for _ in range(8)]
        text = " ".join(f"zyx{w[0]}" if rng.random() < doubt else w for w in words)
        hypotheses = [Hypothesis(text, -doubt), Hypothesis(f"{text} so", -doubt - 0.1)]
        lists.append(NBestList(index, hypotheses, "Ein Satz mit acht Wörtern", [" ".join(words)]))
    return lists


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_risk_knows_the_writers_score_without_any_feature(is_merged, tmp_path):
    valid, test, chrf = doubting_lists(150, 1), doubting_lists(150, 2), get_metric("chrf")
    if is_merged:
        valid, test = ([merge(each, {"writer": each}) for each in split] for split in (valid, test))
        weights = tune(valid, metric="bleu+chrf")
    else:
        risk = risk_without_tuning(get_metric("bleu+chrf"), valid, [0] * 150, TuningSettings())
        weights = Weights({}, risk=risk)
    weights.save(tmp_path / "weights.json")
    rankings = list(Reranker(tmp_path).rank(test))
    picks = [replace(each.nbest, hypotheses=[Hypothesis(each.best_text)]) for each in rankings]
    is_bad = [chrf.score(chrf.statistics(pick)[0]) <= weights.risk.bad_at for pick in picks]
    risks = [each.risks[each.best] for each in rankings]
    assert weights.risk.metric == "chrf" and roc_auc_score(is_bad, risks) > 0.85
    assert abs(sum(risks) - sum(is_bad)) / 150 < 0.08
    assert [each.best for each in rankings] == [
        each.best for each in Reranker(replace(weights, risk=None)).rank(test)
    ]
