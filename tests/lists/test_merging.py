import math
import random

import pytest

from fairseq_ext import Hypothesis, NBestList
from fairseq_ext.lists.merging import merge


def listed(*texts, scores=None, **about):
    scores = scores or [-float(rank) for rank in range(len(texts))]
    return NBestList(7, list(map(Hypothesis, texts, scores)), "source", **about)


def test_each_text_stands_once_and_says_who_proposed_it():
    given = listed("c", "a ", "d", scores=[-2.0, -1.0, -1e20], references=["a"], extra={"own": 1})
    proposed = {"small": listed("a", "b"), "large": listed("b", "b"), "decoder": given}
    merged = merge(given, proposed, margins=["decoder"])
    assert (merged.id, merged.references, merged.extra) == (7, ["a"], {"own": 1})
    assert {h.text: h.extra["proposed_by"] for h in merged.hypotheses} == {
        "a": ["small", "decoder"],
        "b": ["small", "large"],
        "c": ["decoder"],
    }
    assert merged.hypotheses[0].features == {
        "by:small": 1,
        "by:large": 0,
        "rank:large": 0,
        "by:decoder": 1,
        "rank:decoder": pytest.approx(math.log(3)),
        "margin:decoder": 1,
    }
    assert merged.hypotheses[1].features["rank:large"] == pytest.approx(math.log(3))


def test_the_systems_of_a_pool_are_proposers():
    pool = NBestList(0, [Hypothesis("a", system="x"), Hypothesis("b", system="y")])
    merged = merge(pool, {"model": listed("b"), "decoder": pool})
    assert [h.features for h in merged.hypotheses] == [
        {"by:model": 1, "by:x": 0, "by:y": 1},
        {"by:model": 0, "by:x": 1, "by:y": 0},
    ]
    backwards, written = NBestList(0, pool.hypotheses[::-1]), {"model": listed("c")}
    assert merge(pool, written | {"decoder": backwards}) == merge(pool, written | {"decoder": pool})


@pytest.mark.parametrize("takes_given", [False, True])
def test_no_text_is_lost_and_every_list_has_the_same_columns(takes_given):
    rng, columns = random.Random(1), set()
    for _ in range(200):
        given, first, second = (
            listed(*rng.choices("abcdef", k=rng.randint(least, 5))) for least in (0, 1, 1)
        )
        proposed = {"first": first, "second": second} | ({"decoder": given} if takes_given else {})
        merged = merge(given, proposed, margins=["decoder"])
        texts = first.texts + second.texts + (given.texts if takes_given else [])
        assert merged.texts == list(dict.fromkeys(texts))
        columns |= {tuple(h.features) for h in merged.hypotheses}
    assert len(columns) == 1
