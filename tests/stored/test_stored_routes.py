"""The routes that earlier releases stored keep loading, and give the same translations."""

import json
import shutil

import pytest

from fairseq_ext import FeatureSpec, Reranker, ScoringOptions, Translator, Weights, read_lists
from fairseq_ext.features.spec import load_feature
from tests.stored.make import SAMPLES, WRITING_SAMPLE


@pytest.mark.parametrize("stored", sorted(SAMPLES.glob("routes/v*")), ids=lambda path: path.name)
def test_every_route_translates_as_it_did(stored, tmp_path):
    sample = shutil.copytree(WRITING_SAMPLE, tmp_path / "sample")
    weights = Weights.load(shutil.copytree(stored, sample / "new"))
    lists = list(read_lists(sample / "lists.nbest", sample / "lists.src"))
    options = ScoringOptions("cpu", "fp32")
    found = {n: Translator(weights, n, options=options).translate(lists) for n in weights.routes}
    assert found == json.loads((stored / "translated.json").read_text())


@pytest.mark.parametrize("stored", sorted(SAMPLES.glob("adapters/v*")), ids=lambda path: path.name)
def test_adapters_over_a_base_score_as_they_did(stored):
    lists = list(read_lists(stored / "scored.jsonl"))
    spec = FeatureSpec("reranker", str(stored / "neural"))
    found = load_feature(spec, ScoringOptions("cpu", "fp32")).score(lists)
    for scores, nbest in zip(found, lists, strict=True):
        assert scores == pytest.approx([h.features["model"] for h in nbest.hypotheses], abs=1e-4)


def test_routes_of_version_2_open_whole_and_survive_being_saved_again(tmp_path):
    path = WRITING_SAMPLE / "routes/weights.json"
    then, weights = json.loads(path.read_text())["routes"], Weights.load(path)
    assert {name: [each.name for each in r.proposers] for name, r in weights.routes.items()} == {
        "all": ["forward", "decoder"],
        "own": ["forward"],
    }
    for name, route in weights.routes.items():
        [writer], old = route.own, then[name]
        assert route.reranks and route.needs_lists == old["needs_lists"]
        assert writer.size == old["beam"] and writer.feature.value == str(WRITING_SAMPLE / "export")
        assert route.weights.hashes["forward"] == old["writers"][0]["sha256"]
        assert (route.weights.columns, route.weights.tuning) == (old["weights"], old["tuning"])
        assert all(getattr(route, key) == old[key] for key in ("score", "p_value", "seconds"))
    weights.save(tmp_path / "again.json")
    assert Weights.load(tmp_path / "again.json") == weights


@pytest.mark.parametrize("stored", sorted(SAMPLES.glob("memory/v*")), ids=lambda path: path.name)
def test_a_memory_and_its_reranker_score_and_pick_as_they_did(stored):
    lists = list(read_lists(*(stored / f"lists.{end}" for end in ("nbest", "src", "ref"))))
    reranker, then = Reranker(stored), json.loads((stored / "scores.json").read_text())
    for ranking, scores in zip(reranker.rank(lists), then, strict=True):
        assert list(ranking.scores) == pytest.approx(scores, abs=1e-4)
    assert reranker.rerank(lists) == [nbest.references[0] for nbest in lists]
    assert reranker.choose(["w1"], lists[0].source).text == lists[0].references[0]
