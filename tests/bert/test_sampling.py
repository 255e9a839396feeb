"""Which tokens are masked, and which sentences are paired."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from fairseq_ext.models.bert.corpus import TextCorpus
from fairseq_ext.models.bert.masking import Masking, MaskingVocabulary
from fairseq_ext.models.bert.sentence_pairs import draw_blocks, draw_pairs

MASK = 4
VOCABULARY = MaskingVocabulary(size=1000, mask=MASK, special=[1, 2, 3, MASK])  # 0 is a word.


def maskings(masking, length, count=400):
    """A tenth of the tokens are special, and words have about two pieces."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        tokens = rng.choice([0, *range(5, 60)], length)
        tokens[rng.random(length) < 0.1] = rng.integers(1, 5)
        starts = rng.random(length) < 0.5
        yield tokens, starts, *masking(tokens, starts, rng)


@pytest.mark.parametrize("whole_words", [False, True])
def test_15_percent_are_chosen_and_hidden_80_10_10(whole_words):
    seen = Counter()
    for tokens, _, hidden, chosen in maskings(Masking(VOCABULARY, whole_words=whole_words), 128):
        assert not np.isin(tokens[chosen], VOCABULARY.special).any()
        assert not np.isin(hidden[chosen], [1, 2, 3]).any()
        assert np.array_equal(np.delete(hidden, chosen), np.delete(tokens, chosen))
        seen["text"] += np.isin(tokens, VOCABULARY.special, invert=True).sum()
        seen["chosen"] += len(set(chosen))
        seen["mask"] += (hidden[chosen] == MASK).sum()
        seen["kept"] += (hidden[chosen] == tokens[chosen]).sum()
        seen["zeros"] += (tokens == 0).sum()
        seen["chosen zeros"] += (tokens[chosen] == 0).sum()
    assert seen["chosen"] / seen["text"] == pytest.approx(0.15, abs=0.002)
    assert seen["mask"] / seen["chosen"] == pytest.approx(0.8, abs=0.012)
    assert seen["kept"] / seen["chosen"] == pytest.approx(0.1, abs=0.012)
    assert seen["chosen zeros"] / seen["zeros"] == pytest.approx(0.15, abs=0.04)


@pytest.mark.parametrize("length", [3, 40])
def test_words_are_chosen_whole(length):
    for tokens, starts, _, chosen in maskings(Masking(VOCABULARY, whole_words=True), length):
        is_text = np.isin(tokens, VOCABULARY.special, invert=True)
        assert bool(len(chosen)) == is_text.any()
        for left, right in pairwise(range(length)):
            if is_text[left] and is_text[right] and not starts[right]:
                assert (left in chosen) == (right in chosen)


@pytest.mark.parametrize("whole_words", [False, True])
def test_the_cap_holds_and_special_tokens_alone_give_nothing(whole_words):
    masking = Masking(VOCABULARY, rate=0.5, max_predictions=3, whole_words=whole_words)
    assert max(len(chosen) for *_, chosen in maskings(masking, 64, 50)) == 3
    rng = np.random.default_rng(0)
    assert masking(np.array([1, 2]), np.ones(2, bool), rng)[1].tolist() == []
    assert masking(np.array([1, 0, 2]), np.ones(3, bool), rng)[1].tolist() == [1]


def corpus_of(documents):
    """From the length of each line of each document. Also the document of each token."""
    lines = [length for document in documents for length in document]
    columns = {
        "line_offsets": np.cumsum([0, *lines]),
        "document_offsets": np.cumsum([0, *map(len, documents)]),
    }
    return TextCorpus(columns), np.repeat(range(len(documents)), list(map(sum, documents)))


def random_documents(seed, most_lines, longest_line, count=300):
    rng = random.Random(seed)
    return [
        [rng.randint(2, longest_line) for _ in range(rng.randint(1, most_lines))]
        for _ in range(count)
    ]


@pytest.mark.parametrize(("most_lines", "longest_line"), [(40, 8), (3, 8), (1, 20), (5, 200)])
def test_half_of_the_pairs_are_random_and_label_0_means_that_b_follows(most_lines, longest_line):
    corpus, document = corpus_of(random_documents(0, most_lines, longest_line, 1000))
    a_start, a_end, b_start, b_end, label = draw_pairs(corpus, 30, random.Random(0)).T
    assert label.mean() == pytest.approx(0.5, abs=0.03)
    assert np.array_equal(document[a_start] != document[b_start], label == 1)
    assert (a_end <= b_start)[label == 0].all()
    for start, end in ((a_start, a_end), (b_start, b_end)):
        assert (start < end).all() and np.array_equal(document[start], document[end - 1])
    length = a_end - a_start + b_end - b_start
    assert length.max() <= 30
    untrimmed = (label == 0) & (length < 30)
    assert untrimmed.any() and np.array_equal(a_end[untrimmed], b_start[untrimmed])


def test_pairs_fill_the_room_except_for_one_in_ten_and_length_hides_the_label():
    corpus, _ = corpus_of([[2] * 20_000] * 2)
    rows = draw_pairs(corpus, 40, random.Random(0))
    length = rows[:, 1] - rows[:, 0] + rows[:, 3] - rows[:, 2]
    assert (length < 40).mean() == pytest.approx(0.1, abs=0.025)
    assert length[rows[:, 4] == 0].mean() == pytest.approx(length[rows[:, 4] == 1].mean(), abs=1)
    assert set(rows[:, 1] - rows[:, 0]) == set(range(2, 40, 2))  # Any sentence bound can split.


def test_the_longer_side_is_trimmed_at_either_end():
    corpus, _ = corpus_of([[3, 10]] * 200)
    rows = draw_pairs(corpus, 10, random.Random(0))
    true_pairs = rows[rows[:, 4] == 0, :4] - rows[rows[:, 4] == 0, :1]
    assert set(map(tuple, true_pairs.tolist())) == {(0, 3, b, b + 7) for b in range(3, 7)}


def test_a_document_of_one_token_gets_a_random_b():
    rows = draw_pairs(corpus_of([[1], [1]])[0], 8, random.Random(0))
    assert set(map(tuple, rows.tolist())) == {(0, 1, 1, 2, 1), (1, 2, 0, 1, 1)}


@pytest.mark.parametrize("seed", range(5))
def test_blocks_hold_each_token_once_and_keep_to_a_document(seed):
    corpus, document = corpus_of(random_documents(seed, 9, 45, 30))
    start, end = draw_blocks(corpus, 20, random.Random(seed)).T[:2]
    assert [0, *end] == [*start, len(document)]
    assert (end - start).min() > 0 and (end - start).max() <= 20
    assert np.array_equal(document[start], document[end - 1])
