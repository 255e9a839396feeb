import random

import numpy as np
import pytest
import sacrebleu

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, Weights, tune
from fairseq_ext.tuning.columns import ScoredList
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.optimizer import Optimizer
from fairseq_ext.tuning.tuning_set import tuning_set
from tests.support import BAD_WORD, WORDS, random_lists


def with_columns(lists, seed=0, noise=0, scale=1.0):
    """`hint` is a blurred count of a hypothesis's bad words."""
    rng = random.Random(seed)
    for hypothesis in (h for nbest in lists for h in nbest.hypotheses):
        hypothesis.features["hint"] = scale * (hypothesis.text.count(BAD_WORD) + rng.gauss(0, 0.5))
    for hypothesis in (h for nbest in lists for h in nbest.hypotheses):
        hypothesis.features.update({f"noise{i}": rng.gauss(0, 1) for i in range(noise)})
    return lists


def corpus_score(weights, lists, metric="bleu"):
    references = [[nbest.references[0] for nbest in lists]]
    return getattr(sacrebleu, f"corpus_{metric}")(Reranker(weights).rerank(lists), references).score


@pytest.mark.parametrize(("metric", "sign"), [("bleu", 1), ("chrf", 1), ("ter", -1)])
def test_the_reported_scores_are_sacrebleus_and_the_gain_carries_over(metric, sign):
    valid, test = (with_columns(random_lists(150, seed), seed) for seed in (1, 2))
    weights = tune(valid, metric=metric)
    assert weights.tuning["decoder"] == pytest.approx(corpus_score(None, valid, metric))
    assert weights.tuning["tuned"] == pytest.approx(corpus_score(weights, valid, metric))
    assert weights.columns["hint"] < 0 and weights.tuning["adds"]["hint"] > 5
    gain = corpus_score(weights, test, metric) - corpus_score(None, test, metric)
    assert sign * gain > 5 and not weights.tuning["warnings"]


@pytest.mark.parametrize("seed", range(12))
def test_it_never_ends_below_the_decoder(seed):
    lists = random_lists(1 + 2 * seed, seed, max_size=1 + seed % 4)
    assert corpus_score(tune(lists), lists) >= corpus_score(None, lists)


def test_it_is_repeatable_and_ignores_the_scale_of_a_column():
    small, large = (with_columns(random_lists(80), scale=scale) for scale in (1e-6, 1e6))
    assert tune(small) == tune(small)
    assert Reranker(tune(small)).rerank(small) == Reranker(tune(large)).rerank(large)


def test_weights_come_back_from_their_file(tmp_path):
    weights = tune(random_lists(30), ["mbr=bleu", "guards"], tokenize="char")
    weights.save(tmp_path / "weights.json")
    assert Weights.load(tmp_path / "weights.json") == weights
    assert weights.features[0].options == {"tokenize": "char"}


def test_random_columns_get_no_weight():
    weights = tune(with_columns(random_lists(300), noise=5))
    assert [weights.columns[f"noise{i}"] for i in range(5)] == [0] * 5
    assert weights.columns["hint"] < 0


def test_cross_validation_does_not_share_in_a_lucky_fit():
    gaps = []
    for seed in range(8):
        lists = random_lists(15, seed)
        record = tune(with_columns(lists, seed, noise=8), exclude=["hint"]).tuning
        gaps.append(record["tuned"] - record["cross_validated"])
    assert np.mean(gaps) > 2


def wordy_lists():
    """The decoder likes to go on after the reference has ended."""
    rng, lists = random.Random(0), []
    for index in range(120):
        words = rng.choices(WORDS, k=16)
        hypotheses = [Hypothesis(" ".join(words[:n]), rng.gauss(0, 1)) for n in range(11, 17)]
        reference = [word if rng.random() < 0.8 else "other" for word in words[:11]]
        lists.append(NBestList(index, hypotheses, references=[" ".join(reference)]))
    return lists


def test_a_gain_from_length_can_be_ruled_out():
    lists = wordy_lists()
    assert tune(lists).columns["length"] < 0  # No test set's references are that much longer.
    weights = tune(with_columns(lists), keep_length=True)
    before, after = (len(" ".join(Reranker(w).rerank(lists)).split()) for w in (None, weights))
    assert after == pytest.approx(before, rel=0.005)


def test_a_gain_that_costs_another_metric_is_warned_of():
    reference = "one two three four extraordinarily complicated"
    texts = ["one two three for extraordinary complicate", "one two three four x y"]
    hypotheses = [Hypothesis(text, -rank) for rank, text in enumerate(texts)]
    warnings = tune([NBestList(i, hypotheses, None, [reference]) for i in range(20)]).tuning
    assert any("chrF" in warning and "costs" in warning for warning in warnings["warnings"])


def test_lists_without_scores_or_hypotheses_can_be_tuned():
    lists = with_columns(random_lists(60))
    for hypothesis in (h for nbest in lists for h in nbest.hypotheses):
        hypothesis.score = None
    lists[3].hypotheses = []
    weights = tune(lists)
    assert weights.tuning["tuned"] == pytest.approx(corpus_score(weights, lists))
    assert weights.tuning["tuned"] > weights.tuning["decoder"]


def test_a_mistyped_exclusion_is_refused():
    with pytest.raises(InputError, match="matches no column. Choose from length, hint"):
        tune(with_columns(random_lists(3)), exclude=["hnit"])


@pytest.mark.parametrize("name", ["bleu", "chrf", "ter", "bleu+chrf"])
def test_the_gradient_is_that_of_the_expected_score(name):
    metric, lists, rng = get_metric(name), random_lists(20), np.random.default_rng(0)
    data = tuning_set((ScoredList(nbest, {}) for nbest in lists), ["decoder_score"], metric)
    logits, direction = rng.normal(size=(2, len(data.statistics)))
    score = Optimizer(data, metric)._expected_score
    slope = (score(logits + 1e-5 * direction)[0] - score(logits - 1e-5 * direction)[0]) / 2e-5
    assert score(logits)[1] @ direction == pytest.approx(slope, rel=1e-3)


def gain_on_test(valid):
    test = with_columns(random_lists(300, 2), 2)
    return corpus_score(tune(valid), test) - corpus_score(None, test)


@pytest.mark.parametrize("outlier", [-100, -9999, 9999, 1e200])
@pytest.mark.parametrize("column", ["hint", "score"])
@pytest.mark.slow
def test_one_outlier_keeps_nine_tenths_of_the_gain(column, outlier):
    valid = with_columns(random_lists(200, 1), 1)
    clean = gain_on_test(valid)
    for choose in (min, max):  # On the best hypothesis of a list, and then also on the worst.
        nbest = [nbest for nbest in valid if len(set(nbest.texts)) > 4][choose is max]
        hypothesis = choose(nbest.hypotheses, key=lambda h: h.text.count(BAD_WORD))
        if column == "score":
            hypothesis.score = outlier
        else:
            hypothesis.features[column] = outlier
        assert gain_on_test(valid) >= 0.9 * clean > 5


def test_a_column_of_huge_numbers_tunes_like_a_small_one():
    small, huge = (with_columns(random_lists(80), scale=scale) for scale in (1, 1e200))
    assert Reranker(tune(small)).rerank(small) == Reranker(tune(huge)).rerank(huge)


@pytest.mark.parametrize("score", [-float("inf"), -1e20, -1e9])
def test_a_blocked_hypothesis_loses_and_changes_no_weight(score):
    clean, lists = (with_columns(random_lists(80)) for _ in range(2))
    for nbest in lists[::7]:
        nbest.hypotheses.append(Hypothesis(nbest.references[0] + " x", score, {"hint": -50.0}))
    assert tune(lists).columns == tune(clean).columns
    assert Reranker(Weights({"hint": -1.0})).rerank(lists) == Reranker(
        Weights({"hint": -1.0})
    ).rerank(clean)


def test_blank_references_teach_nothing(caplog):
    lists = with_columns(random_lists(90))
    expected = tune(lists[30:]).columns
    for nbest in lists:
        nbest.references = [" "] if nbest.id < 30 else [*nbest.references, ""]
    assert tune(lists).columns == expected and "30 blank references" in caplog.text


@pytest.mark.parametrize("is_pool", [False, True])
def test_a_guard_is_never_a_reward(is_pool):
    lists = with_columns(random_lists(150))
    for nbest in lists:
        for number, hypothesis in enumerate(nbest.hypotheses):
            hypothesis.system = f"s{number}" if is_pool else None
            hypothesis.features = {"guards_copy": hypothesis.features["hint"]}
            hypothesis.features["guards_empty"] = -0.1 * (number % 2)
    columns = tune(lists).columns
    assert columns["guards_copy"] == 0 and columns["guards_empty"] >= 0


def test_the_interval_of_the_held_out_gain_holds_it():
    record = tune(with_columns(random_lists(150))).tuning
    low, high = record["cross_validated_interval"]
    assert 0 < low < record["cross_validated_gain"] < high
    assert record["cross_validated_gain"] == pytest.approx(
        record["cross_validated"] - record["decoder"]
    )
