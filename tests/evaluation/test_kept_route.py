"""What the terminal and the report say of the route that `fit` kept."""

import re
from types import SimpleNamespace

import pytest

from fairseq_ext import FeatureSpec, Weights
from fairseq_ext.evaluation.explaining import describe_risk, explain
from fairseq_ext.evaluation.kept_route import validation_verdict
from fairseq_ext.evaluation.summaries import choice
from fairseq_ext.routes.given import GIVEN
from fairseq_ext.routes.mender import CloseMender, Mender
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.tuning.side_effects import MAY_BE_CHANCE
from fairseq_ext.weights import FittedRoute

TRAINED = FeatureSpec("reranker", "out/models/writer", name="writer")
WRITER, MENDER = ModelProposer("writer", feature=TRAINED), Mender("mender", feature=TRAINED)


def route(score, *proposers, p_value=1.0, weights=None):
    return FittedRoute(list(proposers), weights is not None, weights or Weights({}), score, p_value)


def said(metric="bleu", memory=None, **routes):
    weights = Weights({}, tuning={"metric": metric, "lists": 100}, routes=routes, memory=memory)
    return choice.describe(weights, None)


@pytest.mark.parametrize(("metric", "near", "far"), [("bleu", 29, 20), ("ter", 31, 40)])
def test_a_winner_stands_beside_the_next_best(metric, near, far):
    rivals = {"far": route(far, GIVEN), "near": route(near, MENDER, p_value=0.03)}
    text = said(metric, first=route(30, WRITER), **rivals)
    assert "Kept: the route first. It has the best validation score: 30.00" in text
    assert f"against {near}.00 for near (p = 0.030)" in text


@pytest.mark.parametrize("score", [30, 30.1])
def test_a_tie_is_said_to_be_won_by_less_work(score):
    text = said(cheap=route(30, WRITER), dear=route(score, MENDER, p_value=0.7))
    assert f"to matter: 30.00 BLEU, against {score:.2f} for dear (p = 0.700)" in text
    assert "best validation" not in text


def test_a_better_route_without_the_memory_is_no_tie(tmp_path):
    routes = {"led": route(30, MENDER), "bare": route(35, WRITER, p_value=0.001)}
    text = said(memory=tmp_path, **routes)
    assert "only compared route that uses the translation memory" in text
    assert "bare has 35.00, but was passed over" in text and "less work" not in text
    text = said(memory=tmp_path, **routes, other=route(25, MENDER, GIVEN))
    assert "best validation score of any route that uses the translation memory: 30.00" in text


def test_the_parts_are_those_that_take_part():
    features = [TRAINED, FeatureSpec("mbr", "chrf", name="idle")]
    weights = Weights({"writer": 1.0, "idle": 0.0}, features, tuning={"left_out": ["guards"]})
    text = said(both=route(30, MENDER, GIVEN, weights=weights), alone=route(20, WRITER))
    proposers, judges = text.split("It reranks")[1].split("It judges them by:")
    assert re.findall(r"^  (\w+)", proposers, re.M) == ["mender", "decoder"]
    assert re.findall(r"^  (\w+)", judges, re.M) == ["writer"]
    assert "trained on your pairs, led by the translation memory" in proposers
    assert "no weight: guards." in judges and "the route alone is taken" in judges


def test_what_was_spared_for_its_time_is_not_said_to_have_no_weight():
    record = {"left_out": ["a", "b"], "spared_judges": ["b"], "spared_proposers": ["mender"]}
    weights = Weights({"length": 1.0}, tuning=record)
    text = said(cut=route(30, CloseMender("mender", feature=TRAINED), WRITER, weights=weights))
    assert (
        "no weight: a. " in text
        and "do not score the candidates, as that gained too little: b. " in text
    )
    assert "fewer candidates or none, as theirs gained too little: mender." in text
    assert "memory where that has a close match" in text


def test_a_users_model_is_not_taken_for_one_that_fit_trained():
    spec = FeatureSpec("forward", "theirs/\x1b[2Jwriter", name="writer")
    text = said(only=route(30, ModelProposer("writer", feature=spec)))
    assert "the model theirs/ [2Jwriter" in text and "trained" not in text


def test_columns_without_a_weight_share_one_line():
    weights = Weights({"length": 0.5, "a": 0.0, "b": 0.0, "c": 0.0})
    weights.risk = SimpleNamespace(columns=["b"])
    about = explain(weights, None, None)
    assert [row[0] for row in about.weights[1:]] == ["length"]
    assert about.unused_columns == "Used only for the risk: b. Unused: a, c."


UNTRAINED = ModelProposer("untrained", feature=FeatureSpec("forward", "t5", name="untrained"))


@pytest.mark.parametrize(
    ("before", "wanted"),
    [
        (route(20, UNTRAINED, p_value=0.0001), "clearly better than the untrained model: "),
        (route(20, GIVEN, p_value=0.01), "clearly better than your decoder: "),
        (route(40, UNTRAINED, p_value=0.01), "clearly worse than the untrained model: "),
        (route(29, UNTRAINED, p_value=0.4), "not clearly different from the untrained model: "),
    ],
)
def test_without_a_test_split_the_verdict_is_against_what_the_user_had(before, wanted):
    routes = {"kept": route(30, MENDER), "next": route(29.5, WRITER), "before": before}
    text = validation_verdict(Weights({}, tuning={"metric": "bleu"}, routes=routes))
    assert wanted in text and f"from {before.score}.00 to 30.00 BLEU" in text


def test_a_doubt_about_reranking_is_none_about_training_and_the_table_is_explained():
    weights = Weights({"length": 1.0}, tuning={"warnings": [MAY_BE_CHANCE]})
    text = said(own=route(30, MENDER, weights=weights), alone=route(20, WRITER))
    assert "What reranking alone adds on the validation split may be chance" in text
    assert "“Reranked” means" in text and "“mender” is your --model, trained on" in text
    assert "may be chance" not in said(own=route(30, MENDER, weights=Weights({"length": 1.0})))


def test_the_area_under_the_curve_is_put_in_words():
    risk = SimpleNamespace(metric="chrf", bad_at=40, auc=0.86, auc_interval=(0.8, 0.9))
    assert "higher risk than a good one 86% of the time" in describe_risk(Weights({}, risk=risk))


def test_weights_without_routes_have_a_reason_and_name_the_lists_own_columns():
    record = {"metric": "bleu", "baseline": None, "decoder": 30, "cross_validated": 32}
    weights = Weights({"tokens": 0.1, "theirs": 1.0, "idle": 0.0}, tuning=record)
    text = choice.describe(weights, None)
    assert text.startswith("Kept: your lists, reranked.")
    assert "32.00 BLEU (cross-validated), against 30.00 for the decoder" in text
    assert re.findall(r"^  (\w+) +\w", text, re.M) == ["tokens", "theirs"]
    assert all(row[3] for row in explain(weights, None, None).weights)
