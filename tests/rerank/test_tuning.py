import random

import numpy as np
import pytest
import sacrebleu

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, Weights, tune
from fairseq_ext.rerank.metrics import get_metric
from fairseq_ext.rerank.optimizer import Optimizer, TuningSet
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


def test_a_gain_from_length_is_warned_of_and_can_be_ruled_out():
    lists = wordy_lists()
    assert "comes wholly from length" in tune(lists).tuning["warnings"][0]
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
    statistics = np.concatenate([metric.statistics(nbest) for nbest in lists])
    sizes = np.array([len(nbest.hypotheses) for nbest in lists])
    logits, direction = rng.normal(size=(2, len(statistics)))
    score = Optimizer(TuningSet(logits[:, None], statistics, sizes), metric)._expected_score
    slope = (score(logits + 1e-5 * direction)[0] - score(logits - 1e-5 * direction)[0]) / 2e-5
    assert score(logits)[1] @ direction == pytest.approx(slope, rel=1e-3)
