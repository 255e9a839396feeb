import random
from collections import Counter

import numpy as np
import pytest
import sacrebleu

from fairseq_ext import Hypothesis, InputError, NBestList
from fairseq_ext.features import mbr
from fairseq_ext.features.mbr import OverlapMbr

WORDS = ["a", "a", "aa", "the", "cat", "sat.", "größer", "😀"]


def as_list(texts):
    return NBestList(0, [Hypothesis(text) for text in texts])


def random_texts(rng):
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(0, 7))) for _ in range(rng.randint(1, 5))]
    return texts + rng.choices(texts, k=rng.randint(0, 2))


@pytest.mark.parametrize("utility", ["chrf", "bleu"])
def test_exact_scores_equal_a_plain_sacrebleu_loop(utility, monkeypatch):
    monkeypatch.setattr(mbr, "_PAIRS_AT_ONCE", 7)
    rng, peer = random.Random(0), getattr(sacrebleu, f"sentence_{utility}")
    for _ in range(80):
        texts = random_texts(rng)
        expected = [np.mean([peer(text, [other]).score for other in texts]) for text in texts]
        assert OverlapMbr(utility).score([as_list(texts)])[0] == pytest.approx(expected, abs=1e-8)


def test_aggregation_scores_against_the_mean_counts():
    rng = random.Random(1)
    for _ in range(40):
        texts = random_texts(rng)
        grams = [sacrebleu.metrics.helpers.extract_all_char_ngrams(text, 6) for text in texts]
        sums = [sum(order, Counter()) for order in zip(*grams, strict=True)]
        means = [Counter({g: count / len(texts) for g, count in s.items()}) for s in sums]
        expected = [
            sacrebleu.CHRF()._compute_f_score(
                [
                    count
                    for own, mean in zip(orders, means, strict=True)
                    for count in (own.total(), mean.total(), (own & mean).total())
                ]
            )
            for orders in grams
        ]
        assert OverlapMbr("chrf", aggregate=True).score([as_list(texts)])[0] == pytest.approx(
            expected
        )


@pytest.mark.parametrize("aggregate", [False, True])
def test_bleu_takes_a_tokenizer_and_the_consensus_wins(aggregate):
    texts = ["他明天不来", "我们今天去公园", "我们今天去公园玩", "你们今天去公园"]
    scorer = OverlapMbr("bleu", aggregate=aggregate, tokenize="zh")
    scores, nothing = scorer.score([as_list(texts), as_list([])])
    assert (scores.argmax(), len(nothing)) == (1, 0)


def test_a_huge_list_needs_aggregation():
    huge = as_list([f"text {number}" for number in range(2001)])
    with pytest.raises(InputError, match="aggregate=yes"):
        OverlapMbr("chrf").score([huge])
    assert len(OverlapMbr("chrf", aggregate=True).score([huge])[0]) == 2001
