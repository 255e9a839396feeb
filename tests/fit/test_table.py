"""A new route is one row of the table, and a new proposer is one class and its place in a row."""

import ast
import json
import shutil
import time
from pathlib import Path

import pytest

from fairseq_ext import Hypothesis, InputError, NBestList, Translator, Weights, fit, read_lists
from fairseq_ext.features import FEATURES
from fairseq_ext.lists.journal import open_journal
from fairseq_ext.lists.scorer import ScoringOptions, no_progress
from fairseq_ext.routes.given import GivenLists
from fairseq_ext.routes.proposer import Learner, Proposer
from fairseq_ext.routes.running import LoadedProposer
from fairseq_ext.routes.table import EACH, ROUTES, Route
from tests.support import ROOT, random_lists, write_split

SIZES = {"valid": 60, "test": 30}


class Phrasebook(Learner):
    """It gives the translation of a source that it was trained on, whatever its last word."""

    kind = "phrasebook"

    def learn(self, pairs, draft):
        known = {pair.source.rpartition(" ")[0]: pair.references[0] for pair in pairs}
        (draft / "pairs.json").write_text(json.dumps(known))

    def load(self, options, sample):
        known = json.loads((self.folder / "pairs.json").read_text())

        def propose(lists):
            for index, nbest in enumerate(lists):
                phrase = nbest.source.rpartition(" ")[0]
                yield index, [Hypothesis(known[phrase])] if phrase in known else []

        return propose


class Capitals(Proposer):
    """It learns nothing, and needs no file."""

    kind = "capitals"
    stall = 0.0

    def load(self, options, sample):
        def propose(lists):
            time.sleep(self.stall)
            assert not any(nbest.references or nbest.hypotheses for nbest in lists)
            yield from enumerate([Hypothesis(nbest.source.upper())] for nbest in lists)

        return propose


class CostlyCapitals(Capitals):
    kind, work_for_a_token, stall = "costly", 1000, 0.0


@pytest.fixture
def add_route(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda name, *kinds, reranks: monkeypatch.setitem(
        ROUTES, name, Route(kinds, reranks, "")
    )


def write_text(split, sources, references):
    Path("data").mkdir(exist_ok=True)
    Path(f"data/{split}.src").write_text("".join(f"{line}\n" for line in sources))
    Path(f"data/{split}.ref").write_text("".join(f"{line}\n" for line in references))


@pytest.fixture
def half_known(add_route):
    """The test lists. Of each split, every other pair is in `train` with another ending."""
    known = []
    for seed, (split, size) in enumerate(SIZES.items()):
        lists = random_lists(size, seed)
        for nbest in lists:
            nbest.source = f"{split} {nbest.source} {'again ' * nbest.id}end"
            nbest.references = [f"{nbest.references[0]} which no list holds"]
        write_split(Path("data"), split, lists)
        known += lists[::2]
    sources = [f"{each.source}ing" for each in known]
    write_text("train", sources, [each.references[0] for each in known])
    return lists


def test_fit_compares_and_stores_a_new_route_and_translate_runs_it(add_route, half_known):
    add_route("recalled", Phrasebook, GivenLists, reranks=True)
    result = fit("data", "out")
    assert list(result.weights.routes) == ["recalled", "lists", "decoder"]
    assert result.evaluation.routes["lists"].p_value < 0.05
    stored = json.loads(Path("out/weights.json").read_text())["routes"]["recalled"]
    assert [each["kind"] for each in stored["proposers"]] == ["phrasebook", "lists"]

    Path("out").rename("moved")
    shutil.rmtree("moved/work")
    lists = list(read_lists("data/test.nbest", "data/test.src"))
    texts = Translator("moved").translate(lists)
    assert texts == Path("moved/test.out").read_text().splitlines()
    assert texts == [ranking.best_text for ranking in Translator("moved").stream(lists)]
    assert texts[::2] == [nbest.references[0] for nbest in half_known[::2]]
    shutil.rmtree("moved/models/phrasebook")
    with pytest.raises(InputError, match="what phrasebook has learned is missing"):
        Translator("moved").translate(lists)


def test_a_route_that_does_not_rerank_takes_the_first_proposal(add_route, half_known):
    add_route("first", Phrasebook, GivenLists, reranks=False)
    add_route("alone", Phrasebook, reranks=False)
    assert list(fit("data", "out", routes=["first", "alone"]).weights.routes) == ["first", "alone"]
    lists = list(read_lists("data/test.nbest", "data/test.src"))
    texts = Translator("out", allow_faults=True).translate(lists)
    assert texts[::2] == [nbest.references[0] for nbest in half_known[::2]]
    assert texts[1::2] == [nbest.texts[nbest.decoder_pick] for nbest in lists[1::2]]
    sources = [nbest.source for nbest in lists[:2]]
    assert Translator("out").translate(sources) == [half_known[0].references[0], ""]


@pytest.mark.parametrize("has_lists", [True, False])
def test_a_reranked_route_may_have_nothing_for_some_sources(add_route, half_known, has_lists):
    add_route("recalled", Phrasebook, reranks=True)
    for path in [] if has_lists else Path("data").glob("*.nbest"):
        path.unlink()
    assert "recalled" in fit("data", "out").evaluation.routes
    texts = Translator("out").translate([nbest.source for nbest in half_known[:2]])
    assert texts == [half_known[0].references[0], ""]


@pytest.mark.parametrize("reranks", [True, False])
def test_a_route_that_has_nothing_for_any_source_loses(add_route, half_known, reranks):
    add_route("recalled", Phrasebook, reranks=reranks)
    write_text("train", ["one"], ["eins"])
    routes = fit("data", "out").weights.routes
    assert routes["recalled"].score == 0 and next(iter(routes)) == "lists"


def test_a_learner_learns_again_only_from_new_pairs(add_route, half_known):
    add_route("recalled", Phrasebook, GivenLists, reranks=True)
    learned = Path("out/models/phrasebook/pairs.json")
    fit("data", "out")
    then = learned.stat().st_mtime_ns
    before = fit("data", "out").weights.routes["recalled"].score
    assert learned.stat().st_mtime_ns == then
    write_text("train", ["one"], ["eins"])
    assert fit("data", "out").weights.routes["recalled"].score < before


def test_a_route_is_left_out_if_without_a_proposer_it_is_another(add_route, half_known):
    add_route("recalled", Phrasebook, GivenLists, reranks=True)
    for path in Path("data").glob("train.*"):
        path.unlink()
    with pytest.raises(InputError, match=r"Choose from decoder, lists\.$"):
        fit("data", "out", routes=["recalled"])


@pytest.fixture
def shouting(add_route):
    """Parallel text alone, which both proposers of capitals translate without a fault."""
    for seed, (split, size) in enumerate(SIZES.items()):
        sources = [nbest.source for nbest in random_lists(size, seed)]
        write_text(split, sources, map(str.upper, sources))
    add_route(EACH, CostlyCapitals, Capitals, reranks=False)
    add_route("both", CostlyCapitals, Capitals, reranks=True)


def test_less_work_wins_a_tie_and_a_stall_changes_nothing(shouting, monkeypatch):
    calm = fit("data", "calm").weights.routes
    monkeypatch.setattr(Capitals, "stall", 1.0)
    stalled = fit("data", "stalled").weights.routes
    assert stalled["capitals"].seconds > stalled["costly"].seconds
    assert len({route.score for route in stalled.values()}) == 1
    assert list(stalled) == list(calm) == ["capitals", "costly", "both"]
    assert Translator("stalled").translate(["a house"]) == ["A HOUSE"]


def test_a_search_that_adds_nothing_is_left_out_of_its_route(shouting, monkeypatch):
    both = fit("data", "out").weights.routes["both"]
    assert [each.name for each in both.proposers] == ["capitals"]
    monkeypatch.setattr(CostlyCapitals, "load", None)
    assert Translator("out", "both").translate(["a house"]) == ["A HOUSE"]


@pytest.mark.parametrize(("work", "kept"), [(1000, True), (1e200, False)])
def test_a_search_stays_if_its_gain_pays_for_its_work(
    add_route, half_known, monkeypatch, work, kept
):
    """The phrasebook gains tens of points, which pay for 10 doublings of the work and not 660."""
    monkeypatch.setattr(Phrasebook, "work_for_a_token", work)
    add_route("both", Phrasebook, Capitals, GivenLists, reranks=True)
    both = fit("data", "out").weights.routes["both"]
    assert ("phrasebook" in [each.name for each in both.proposers]) == kept


@pytest.mark.parametrize(("work", "kept"), [(1000, "recalled"), (1e200, "capitals")])
def test_the_best_route_loses_if_its_lead_does_not_pay_for_its_work(
    add_route, half_known, monkeypatch, work, kept
):
    monkeypatch.setattr(Phrasebook, "work_for_a_token", work)
    add_route("recalled", Phrasebook, reranks=False)
    add_route("capitals", Capitals, reranks=False)
    routes = fit("data", "out", routes=["recalled", "capitals"]).weights.routes
    assert routes["recalled"].score > routes["capitals"].score + 10
    assert next(iter(routes)) == kept


def test_weights_with_an_unknown_proposer_are_refused(shouting, monkeypatch):
    fit("data", "out")
    for name in (EACH, "both"):
        monkeypatch.delitem(ROUTES, name)
    with pytest.raises(InputError, match="kind 'capitals'.*Upgrade"):
        Weights.load("out")


def test_a_proposer_goes_on_from_its_journal(tmp_path):
    lists = [NBestList(name, [], name) for name in "abc"]
    with open_journal(tmp_path / "journal", {}) as journal:
        loaded = LoadedProposer(Capitals("capitals"), ScoringOptions(), lists)
        loaded.run(lists[1:2], no_progress, journal)
    path = tmp_path / "journal"
    path.write_text(path.read_text().replace('"B"', '"done"'))
    with open_journal(path, {}) as journal:
        found = loaded.run(lists, no_progress, journal)
        assert [(each.id, *each.texts) for each in found] == [("a", "A"), ("b", "done"), ("c", "C")]
        assert journal.count_lists == 3


def comparisons(*owners):
    """Each comparison outside these files and folders: its place, its attributes and its texts."""
    package = ROOT / "fairseq_ext"
    for path in package.rglob("*.py"):
        if not any(path.is_relative_to(package / owner) for owner in (*owners, "migrations.py")):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Compare):
                    attributes = {n.attr for n in ast.walk(node) if isinstance(n, ast.Attribute)}
                    sides = (node.left, *node.comparators)
                    parts = [part for side in sides for part in getattr(side, "elts", [side])]
                    texts = {each.value for each in parts if isinstance(each, ast.Constant)}
                    yield f"{path.name}:{node.lineno}", attributes, texts


def test_no_other_file_tests_for_a_routes_name():
    found = comparisons("routes/table.py", "engine", "models", "training")
    assert not [place for place, _, texts in found if texts & ROUTES.keys()]


def test_no_file_outside_features_tests_for_a_features_kind():
    found = comparisons("features")
    assert not [p for p, names, texts in found if "kind" in names and texts & FEATURES.keys()]
