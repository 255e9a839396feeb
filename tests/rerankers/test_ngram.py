import zlib

import pytest
import torch

from fairseq_ext import Hypothesis, NBestList
from fairseq_ext.models.ngram.network import NgramReranker, NgramSettings
from fairseq_ext.models.scorer import RerankerScorer


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ein Hund, der „bellt“.", ["Ein", "Hund", ",", "der", "„", "bellt", "“", "."]),
        ("", []),
        ("我爱NLP。", ["我", "爱", "NLP", "。"]),
        ("यह किताब है।", ["यह", "किताब", "है", "।"]),
    ],
)
def test_a_score_is_the_sum_of_its_words_and_word_pairs(text, words):
    network = NgramReranker(NgramSettings(buckets=1000))
    torch.nn.init.normal_(network.weight)
    words = ["<s>", *words, "</s>"]
    ngrams = words + [f"{a} {b}" for a, b in zip(words, words[1:], strict=False)]
    expected = sum(network.weight[zlib.crc32(ngram.encode()) % 1000].item() for ngram in ngrams)
    (scores,) = RerankerScorer(network).score([NBestList(0, [Hypothesis("x"), Hypothesis(text)])])
    assert scores[1] == pytest.approx(expected, abs=1e-5)
