"""`rerank --memory`, for other engines' output and without training."""

import json
from pathlib import Path

import pytest

from fairseq_ext import Hypothesis, NBestList, Reranker
from fairseq_ext.api import memories

PAIRS = {
    "Save the scene before you run the project.": "Sichere die Szene, bevor du das Werk startest.",
    "Delete 3 nodes?": "3 Nodes löschen?",
    "OK": "OK",
}


@pytest.fixture
def past(tmp_path):
    (tmp_path / "past.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in PAIRS.items()))
    return tmp_path / "past.tsv"


def test_an_approved_translation_wins_though_no_engine_wrote_it(past):
    choice = Reranker(memory=past).choose(["7 Knoten entfernen?"] * 3, "Delete 7 nodes?")
    assert (choice.text, choice.index, choice.review) == ("7 Nodes löschen?", 3, False)
    choice = Reranker(memory=past).choose(["In Ordnung", "Gut", "OK"], "OK")
    assert (choice.text, choice.faults) == ("OK", [])
    [ranking] = Reranker(memory=past).rank([NBestList(0, [], "OK")])
    assert ranking.best_text == "OK"


def test_among_approved_translations_the_weights_decide(past):
    past.write_text("Hi\tGuten Tag\nHi\tHallo\n")
    for scores, best in (((-1, -2), "Hallo"), ((-2, -1), "Guten Tag")):
        hypotheses = list(map(Hypothesis, ("Hallo!", "Guten Tag!"), scores))
        reranker = Reranker({"decoder_score": 1}, memory=past)
        assert reranker.rerank([NBestList(0, hypotheses, "Hi")]) == [best]


def test_a_close_match_outweighs_a_narrow_majority_and_a_distant_one_does_not(past):
    formal = "Speichern Sie die Szene, bevor Sie das Spiel starten."
    like_the_past = "Sichere die Szene, bevor du das Spiel startest."
    texts = [formal, formal, like_the_past]
    close, distant = (
        "Save the scene before you run the game.",
        "Prior to a launch, store the scene.",
    )
    assert Reranker().choose(texts, close).text == formal
    assert Reranker(memory=past).choose(texts, close).text == like_the_past
    assert Reranker(memory=past).choose(texts, distant).text == formal


@pytest.mark.parametrize("before", [("", ""), ("It is late. ", "Es ist spät. ")])
def test_a_match_that_is_delivered_unchanged_is_marked(past, before):
    source, old = next(iter(PAIRS.items()))
    reranker = Reranker(memory=past)
    changed = reranker.choose([before[1] + old], before[0] + source.replace("project", "game"))
    assert (changed.faults, changed.review) == (["unmended"], True)
    assert not reranker.choose([before[1] + old], before[0] + source).review


def test_the_command_takes_corrections_and_shows_the_closest_match(cli, past):
    Path("new.tsv").write_text("Delete 3 nodes?\t3 Nodes entfernen?\n")
    Path("source.txt").write_text("Delete 5 nodes?\nDelete all nodes?\n")
    Path("A.txt").write_text("5 Knoten löschen?\nAlle Knoten löschen?\n")
    Path("B.txt").write_text("5 Knoten weg?\nAlle Nodes entfernen?\n")
    command = (
        "rerank --systems A.txt B.txt --source source.txt --to jsonl --memory past.tsv new.tsv"
    )
    first, second = map(json.loads, cli(command).stdout.splitlines())
    assert (first["text"], first["approved"]) == ("5 Nodes entfernen?", True)
    assert (second["system"], "approved" in second) == ("B", False)
    assert second["closest_match"]["translation"] == "3 Nodes entfernen?"
    assert not any(key.startswith("memory_") for key in second)
    assert "overwritten" in cli(f"{command} --output new.tsv", status=1).stderr
    assert "absent.po" in cli(f"{command} absent.po", status=1).stderr


def test_the_page_shows_the_match_that_was_delivered_unchanged(cli):
    Path("past.tsv").write_text("Step\tSchritt\nOut\tAus\n")
    Path("source.txt").write_text("Step Out\nOut Step\n")
    for name in ("A.txt", "B.txt"):
        Path(name).write_text("Aus\nAus\n")
    cli("rerank --systems A.txt B.txt --source source.txt --memory past.tsv --html page.html")
    page = Path("page.html").read_text()
    assert "Approved as" in page and "Schritt" not in page


def test_a_large_file_is_indexed_once_and_again_when_it_changes(past, monkeypatch):
    monkeypatch.setattr(memories, "_BYTES_WORTH_STORING", 1)
    read, original = [], memories.read_pairs
    monkeypatch.setattr(memories, "read_pairs", lambda *given: read.append(1) or original(*given))
    assert [memories.open_memory(past, None).approved("OK") for _ in "12"] == [["OK"]] * 2
    past.write_text("OK\tGut\n")
    assert (memories.open_memory(past, None).approved("OK"), len(read)) == (["Gut"], 2)
