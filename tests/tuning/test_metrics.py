import pickle
import random

import numpy as np
import pytest
import sacrebleu

from fairseq_ext import Hypothesis, InputError, NBestList
from fairseq_ext.tuning.metrics import get_metric

WORDS = ["the", "cat", "Cat", "sat", "on", "a", "mat.", "3,5", "猫", "我们"]
PEERS = {"bleu": sacrebleu.BLEU, "chrf": sacrebleu.CHRF, "ter": sacrebleu.TER}


def awkward_lists(seed, count, references, longest=8):
    """Short, empty and unmatched sentences are where the formulas have their special cases."""
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(WORDS, k=rng.randint(0, longest)))

    return [
        NBestList(
            i,
            [Hypothesis(sentence()) for _ in "abc"],
            None,
            [sentence() + " on" * (len(references) > 1) for _ in references],
        )
        for i in range(count)
    ]


@pytest.mark.parametrize("references", ["a", "abc"])
@pytest.mark.parametrize("name", PEERS)
def test_corpus_scores_and_signatures_equal_sacrebleus(name, references):
    metric, peer = get_metric(name), PEERS[name]()
    for seed in range(40):
        lists = awkward_lists(seed, 1 + seed % 5, references, longest=2 + seed % 9)
        expected = peer.corpus_score(
            [n.texts[0] for n in lists], list(zip(*(n.references for n in lists), strict=True))
        )
        found = metric.score(sum(metric.statistics(nbest)[0] for nbest in lists))
        assert found == pytest.approx(expected.score, abs=1e-9)
    assert metric.signature(len(references)) == str(peer.get_signature())


@pytest.mark.parametrize("name", PEERS)
def test_sentence_scores_equal_sacrebleus(name):
    metric, peer = get_metric(name), getattr(sacrebleu, f"sentence_{name}")
    for nbest in awkward_lists(0, 150, "ab"):
        expected = [peer(text, nbest.references).score for text in nbest.texts]
        assert metric.sentence_scores(metric.statistics(nbest)) == pytest.approx(expected, abs=1e-9)


def test_the_combined_metric_is_the_mean():
    [nbest] = awkward_lists(3, 1, "a", longest=20)
    scores = [
        get_metric(name).score(get_metric(name).statistics(nbest).sum(0))
        for name in ("bleu", "chrf", "bleu+chrf")
    ]
    assert scores[2] == pytest.approx(np.mean(scores[:2])) and scores[2] > 0


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("bleu", sacrebleu.BLEU(tokenize="zh")),
        ("ter", sacrebleu.TER(normalized=True, asian_support=True)),
    ],
)
def test_chinese_is_split_on_request_also_in_a_worker(name, peer):
    nbest = NBestList(0, [Hypothesis("我们今天去公园")], None, ["我们今天去学校"])
    metric = pickle.loads(pickle.dumps(get_metric(name, "zh")))
    score = metric.score(metric.statistics(nbest)[0])
    assert score == pytest.approx(peer.corpus_score(nbest.texts, [nbest.references]).score)
    assert 0 < score < 100


def test_the_oracle_of_ter_takes_the_lowest():
    nbest = NBestList(0, [Hypothesis(text) for text in ("x y", "a b", "a b")], None, ["a b"])
    assert get_metric("ter").oracle_pick(get_metric("ter").statistics(nbest)) == 1


@pytest.mark.parametrize(("arguments", "choice"), [(["meteor"], "chrf"), (["bleu", "cn"], "zh")])
def test_an_unknown_name_lists_the_choices(arguments, choice):
    with pytest.raises(InputError, match=f"Choose from .*{choice}"):
        get_metric(*arguments)
