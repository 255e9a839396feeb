import numpy as np
import pytest

from fairseq_ext import Hypothesis, NBestList
from fairseq_ext.features.guards import GUARDS, Guards
from fairseq_ext.features.similarity import Similarity

SOURCE = "Anna paid 1,200.50 euros for 3 old chairs."


@pytest.mark.parametrize(
    ("source", "text", "failed"),
    [
        (SOURCE, "Anna zahlte 1.200,50 Euro für 3 alte Stühle.", set()),
        (SOURCE, "Anna a payé 1 200,50 euros pour 3 vieilles chaises.", set()),
        (SOURCE, "安娜花了1200.50欧元买了３把旧椅子。", set()),
        ("The old chairs are very expensive.", "पुरानी कुर्सियाँ बहुत महंगी हैं।", set()),
        ("no, no, no, no, no", "nein, nein, nein, nein, nein", set()),
        (SOURCE, "anna paid 1,200.50 euros for 3 old chairs", {"copy"}),
        (SOURCE, "Anna zahlte 1.200,50 Euro für 8 alte Stühle.", {"numbers"}),
        (SOURCE, "Anna zahlte 1.200,50 für 3 alte alte alte Stühle.", {"repetition"}),
        (SOURCE, "1.200,50 für 3", {"length_ratio"}),
        (SOURCE, " . ", {"empty", "numbers", "length_ratio"}),
    ],
)
def test_each_guard_fires_for_its_fault_only(source, text, failed):
    [[values]] = Guards().score([NBestList(0, [Hypothesis(text)], source)])
    assert {name for name, value in zip(GUARDS, values, strict=True) if value < 0} == failed
    assert values.max() <= 0


def test_a_copy_of_the_source_does_not_win_on_similarity():
    class Cosines:
        def score(self, lists):
            return [np.array([1.0, 0.7, 0.9]), np.array([1.0])]

    texts = [SOURCE.upper(), "Anna kaufte Stühle.", "Anna zahlte für alte Stühle."]
    lists = [NBestList(0, [Hypothesis(t) for t in group], SOURCE) for group in (texts, texts[:1])]
    mixed, only_copy = Similarity(Cosines()).score(lists)
    assert mixed[0] < 0.7 and mixed[1:].tolist() == [0.7, 0.9] and only_copy.tolist() == [1.0]
