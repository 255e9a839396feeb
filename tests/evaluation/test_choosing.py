import pytest
import sacrebleu

from fairseq_ext import NBestList
from fairseq_ext.evaluation.choosing import Outputs
from fairseq_ext.tuning.metrics import get_metric

REFERENCES = [f"one two three four number{index}" for index in range(60)]


def wrong_at(*lines):
    return ["one two six" if line in lines else text for line, text in enumerate(REFERENCES)]


@pytest.mark.parametrize("metric", ["bleu", "ter"])
def test_the_best_is_kept_and_a_cheaper_one_wins_only_a_tie(metric):
    texts = {"best": wrong_at(*range(8)), "tie": wrong_at(*range(10, 19))}
    texts["poor"] = wrong_at(*range(30))
    lists = [NBestList(0, [], references=[text]) for text in REFERENCES]
    outputs = Outputs.measure(lists, texts, get_metric(metric), seed=1)
    assert outputs.choose({"best": 3, "tie": 2, "poor": 1}) == "tie"
    assert outputs.choose({"best": 2, "tie": 3, "poor": 1}) == "best"
    assert outputs.choose({"tie": 2, "best": 2}) == "best"
    assert outputs.choose({"poor": 1}) == "poor"
    expected = getattr(sacrebleu, f"corpus_{metric}")(texts["poor"], [REFERENCES]).score
    assert outputs.score("poor") == pytest.approx(expected)
