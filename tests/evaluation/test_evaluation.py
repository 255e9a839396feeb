import random
import re
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, evaluate
from fairseq_ext.evaluation.inspection import count_and_compare
from fairseq_ext.evaluation.report import render_reports
from fairseq_ext.evaluation.significance import compare_statistics
from fairseq_ext.evaluation.summaries.results import describe
from fairseq_ext.lists.nbest import REQUIRED_TERMS
from fairseq_ext.tuning.metrics import get_metric
from tests.support import random_lists

LISTS = random_lists(120, seed=5)
REFERENCES = [[nbest.references[0] for nbest in LISTS]]
DECODER = Reranker(allow_faults=True).rerank(LISTS)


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
    assert "close 100%" in evaluate(LISTS, by_sentence_bleu(max)).describe_gap()
    assert "beat the oracle" in evaluate(LISTS, REFERENCES[0]).describe_gap()


def test_the_intervals_agree_with_sacrebleus_bootstrap():
    translations = [nbest.texts[-1] for nbest in LISTS]
    systems = [("decoder", DECODER), ("ours", translations)]
    _, peer = PairedTest(systems, {"BLEU": sacrebleu.BLEU()}, REFERENCES, test_type="bs")()
    low, high = evaluate(LISTS, translations).comparisons["bleu"].translations_interval
    assert (high - low) / 2 == pytest.approx(peer["BLEU"][1].ci, rel=0.15)


@pytest.mark.parametrize("changed", [30, 60, 120])
def test_the_p_value_agrees_with_sacrebleus_approximate_randomization(changed):
    translations = [nbest.texts[-1] for nbest in LISTS[:changed]] + DECODER[changed:]
    systems, metrics = [("decoder", DECODER), ("ours", translations)], {"chrF2": sacrebleu.CHRF()}
    _, peer = PairedTest(systems, metrics, REFERENCES, test_type="ar", n_samples=4000)()
    result = evaluate(LISTS, translations, metric="chrf", metrics=[])
    assert result.p_value == pytest.approx(peer["chrF2"][1].p_value, abs=0.03)


@pytest.mark.parametrize("sentences", [10, 40])
def test_equal_systems_are_called_different_at_most_one_time_in_twenty(sentences, monkeypatch):
    monkeypatch.setattr("fairseq_ext.tuning.resampling.RESAMPLES", 2)
    monkeypatch.setattr("fairseq_ext.evaluation.significance.TRIALS", 499)
    rng, metric = np.random.default_rng(0), get_metric("file")
    scores = rng.exponential(size=(2000, 2, sentences))
    pairs = enumerate(np.stack([scores, np.ones_like(scores)], -1))
    alarms = [compare_statistics(metric, *pair, seed=seed).p_value < 0.05 for seed, pair in pairs]
    assert 0.03 <= np.mean(alarms) <= 0.06  # The standard error of this share is 0.005.


def test_a_gain_that_rests_on_two_documents_is_not_significant():
    translations = by_sentence_bleu(max)[:30] + DECODER[30:]
    assert evaluate(LISTS, translations, metrics=[]).p_value < 0.01
    lists = [replace(n, document=str(n.id // 15), domain="ab"[n.id // 60]) for n in LISTS]
    result = evaluate(lists, translations, metrics=[])
    assert result.p_value == pytest.approx(0.5, abs=0.02) and result.documents == 8
    first = sacrebleu.corpus_bleu(translations[:60], [REFERENCES[0][:60]]).score
    assert result.domains["a"].translations == pytest.approx(first)
    assert result.domains["b"].translations == result.domains["b"].decoder


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda hypotheses: sorted(set_of(hypotheses), key=lambda h: -h.score), None),
        (lambda hypotheses: hypotheses, "the likeliest sample"),
        (lambda hypotheses: [Hypothesis(h.text) for h in hypotheses], "the first sample"),
    ],
)
def test_the_verdict_says_what_the_baseline_of_samples_is(change, words):
    lists = [replace(nbest, hypotheses=change(nbest.hypotheses)) for nbest in LISTS]
    verdict = evaluate(lists, by_sentence_bleu(max), metrics=[]).verdict
    assert words in verdict if words else "baseline" not in verdict


def set_of(hypotheses):
    return {hypothesis.text: hypothesis for hypothesis in hypotheses}.values()


def test_a_judge_that_also_picked_is_named_beside_one_that_did_not():
    verdict = evaluate(LISTS, by_sentence_bleu(max), picked_by=["bleu+chrf"]).verdict
    assert "BLEU also helped to pick them" in verdict and "TER did not, and finds them" in verdict
    assert "helped" not in evaluate(LISTS, by_sentence_bleu(max), picked_by=["chrf"]).verdict


def test_ter_is_left_out_where_it_would_take_minutes():
    rng = random.Random(0)
    texts = ["".join(rng.choices("我们今天下午在河边散步猫", k=200)) for _ in range(40)]
    lists = [NBestList(i, [Hypothesis(texts[i])], None, [texts[-i]]) for i in range(20)]
    result = evaluate(lists, texts[:20], tokenize="char")
    assert list(result.labels) == ["bleu", "chrf"] and "TER is left out" in result.notes[0]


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


def test_an_oracle_that_the_translations_beat_is_not_shown():
    within, beyond = (evaluate(LISTS, texts) for texts in (DECODER, REFERENCES[0]))
    assert "\noracle " in describe(within, 0) and "\noracle " not in describe(beyond, 0)
    for result, is_shown in (within, True), (beyond, False):
        page = render_reports({"out": result}, "lists")
        assert (">oracle<" in page, "Headroom" in page) == (is_shown, is_shown)
    assert beyond.to_dict()["oracle"] == within.oracle

    within.translations["ter"] = within.oracle["ter"] - 1
    assert list(within.ceilings) == ["bleu", "chrf"] and "beat it in TER" in describe(within, 0)


def test_broken_markup_and_missed_terms_are_counted_for_both_sides():
    rows = [  # The source, the decoder's text and the translation.
        ("Open <b>file</b>", "Öffne Akte", "Öffne <b>Datei</b>"),
        ("Save %s", "Speichere", "Speichere %s"),
        ("Copy {name}", "Kopiere {Name}", "Kopiere"),
        ("The file", "Die Akte", "Die Akte"),
    ]
    lists = [NBestList(0, [Hypothesis(theirs)], source, [ours]) for source, theirs, ours in rows]
    for nbest in lists:
        nbest.extra[REQUIRED_TERMS] = {"file": ["Datei"]} if "file" in nbest.source else {}
    result = evaluate(lists, [ours for _, _, ours in rows])
    assert result.to_dict()["markup"] == {"sources": 3, "baseline": 3, "translations": 1}
    page = re.sub("<[^>]*>", " ", render_reports({"out": result}, "lists"))
    for text in describe(result, 0), page:
        assert re.search(r"broken markup \(of 3 sources with markup\) +3 +1\s", text)
        assert re.search(r"missed terms \(of 2\) +2 +1\s", text)
    unchecked = evaluate([replace(nbest, source=None) for nbest in LISTS], DECODER)
    assert "Markup was not checked" in render_reports({"out": unchecked}, "lists")
