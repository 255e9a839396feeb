import random
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from fairseq_ext import InputError, Reranker, evaluate
from fairseq_ext.rerank.evaluation import paired_bootstrap
from fairseq_ext.rerank.inspection import count_and_compare
from fairseq_ext.rerank.metrics import get_metric
from tests.support import random_lists

LISTS = random_lists(120, seed=5)
REFERENCES = [[nbest.references[0] for nbest in LISTS]]
DECODER = Reranker().rerank(LISTS)


def by_sentence_bleu(choose, size=None):
    return [
        choose(
            [h.text for h in sorted(nbest.hypotheses, key=lambda h: -h.score)[:size]],
            key=lambda text: round(sacrebleu.sentence_bleu(text, nbest.references).score, 9),
        )
        for nbest in LISTS
    ]


def test_every_score_equals_sacrebleus():
    translations = [nbest.texts[-1] for nbest in LISTS[:-1]] + ["not in the list"]
    result = evaluate(LISTS, translations)
    rows = {"decoder": DECODER, "translations": translations, "oracle": by_sentence_bleu(max)}
    for row, texts in rows.items():
        for name in ("bleu", "chrf", "ter"):
            expected = getattr(sacrebleu, f"corpus_{name}")(texts, REFERENCES).score
            assert result.to_dict()[row][name] == pytest.approx(expected)
    assert list(result.oracle_curve) == [1, 2, 4, 7]
    for size, score in result.oracle_curve.items():
        expected = sacrebleu.corpus_bleu(by_sentence_bleu(max, size), REFERENCES).score
        assert score == pytest.approx(expected)
    assert result.ranks[0] == 1 and sum(result.ranks.values()) == len(LISTS)
    assert len(result.changes) == sum(a != b for a, b in zip(DECODER, translations, strict=True))


@pytest.mark.parametrize("metric", ["bleu", "ter"])
def test_the_verdict_says_which_way_it_went(metric):
    assert "are better" in evaluate(LISTS, by_sentence_bleu(max), metric=metric).verdict
    assert "are worse" in evaluate(LISTS, by_sentence_bleu(min), metric=metric).verdict
    one_change = [LISTS[0].references[0] + " x", *DECODER[1:]]
    assert "No clear difference" in evaluate(LISTS, one_change, metric=metric).verdict
    assert "Too few" in evaluate(LISTS[:3], REFERENCES[0][:3], metric=metric).verdict


def test_the_gap_runs_from_the_decoder_to_the_oracle():
    unchanged = evaluate(LISTS, DECODER)
    assert (unchanged.gap_closed, unchanged.p_value) == (0, 1)
    assert evaluate(LISTS, by_sentence_bleu(max)).gap_closed == pytest.approx(1)


def test_the_intervals_agree_with_sacrebleus_bootstrap():
    translations = [nbest.texts[-1] for nbest in LISTS]
    systems = [("decoder", DECODER), ("ours", translations)]
    _, peer = PairedTest(systems, {"BLEU": sacrebleu.BLEU()}, REFERENCES, test_type="bs")()
    low, high = evaluate(LISTS, translations).comparisons["bleu"].translations_interval
    assert (high - low) / 2 == pytest.approx(peer["BLEU"][1].ci, rel=0.15)


def test_equal_systems_are_called_different_about_one_time_in_twenty():
    rng, metric = np.random.default_rng(0), get_metric("file")
    pairs = np.stack([rng.normal(size=(200, 2, 60)), np.ones((200, 2, 60))], -1)
    false_alarms = [paired_bootstrap(metric, *pair).p_value < 0.05 for pair in pairs]
    assert 0.02 <= np.mean(false_alarms) <= 0.1


def test_the_number_of_translations_is_checked():
    with pytest.raises(InputError, match="119 translations for 120 lists"):
        evaluate(LISTS, DECODER[1:])


def misalignment(references):
    lists = [replace(n, references=[r]) for n, r in zip(LISTS, references, strict=True)]
    return " ".join(count_and_compare(lists, None).misalignment)


def test_misaligned_references_are_noticed():
    [references] = REFERENCES
    assert misalignment(references) == ""
    lost_line = references[:70] + references[71:] + ["x"]
    assert "line 71, translations fit the reference 1 line further up" in misalignment(lost_line)
    assert "no better" in misalignment(random.Random(0).sample(references, len(references)))
