import numpy as np
import pytest

from fairseq_ext import Hypothesis, NBestList
from fairseq_ext.features.guards import GUARDS, Guards
from fairseq_ext.features.similarity import demote_copies
from fairseq_ext.lists.scorer import Scorer

SOURCE = "Anna paid 1,200.50 euros for 3 old chairs."
LONG = "The council has decided to keep the old bridge open until the end of the year."
GERMAN = "Der Stadtrat hat beschlossen, die alte Brücke bis Jahresende offen zu halten."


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
        ("मेरा नाम राम है।", "मेरो नाम राम हो।", set()),
        ("मेरा नाम राम है।", "मेरा नाम राम है", {"copy"}),
        ("আমি ভাত খাই।", "মই ভাত খাওঁ।", set()),
        (LONG, f"Übersetzung: {GERMAN}", {"preamble"}),
        (LONG, f"Sure! Here it is:\n\n{GERMAN}", {"preamble"}),
        (LONG, f"{GERMAN}\n\nI hope this helps.", {"note"}),
        (LONG, f"{GERMAN} (Note: formal)", {"note"}),
        (LONG, f"<think>\nHm: easy\n</think>\n{GERMAN}", {"thinking"}),
        (
            LONG,
            "I'm sorry, but I cannot translate this text, since it may be harmful.",
            {"refusal"},
        ),
        (f"Note: {LONG}", f"Hinweis: {GERMAN}", set()),
        (f"{LONG}\n\nThe end", f"{GERMAN}\n\nDas Ende", set()),
        (
            "He said he was sorry, he could not come.",
            "Er sagte: Ich kann leider nicht kommen.",
            set(),
        ),
    ],
)
def test_each_guard_fires_for_its_fault_only(source, text, failed):
    [[values]] = Guards("").score([NBestList(0, [Hypothesis(text)], source)])
    assert {name for name, value in zip(GUARDS, values, strict=True) if value < 0} == failed
    assert values.max() <= 0


def test_a_copy_of_the_source_does_not_win_on_similarity():
    class Cosines(Scorer):
        def score(self, lists):
            return [np.array([1.0, 0.7, 0.9]), np.array([1.0])]

    texts = [SOURCE.upper(), "Anna kaufte Stühle.", "Anna zahlte für alte Stühle."]
    lists = [NBestList(0, [Hypothesis(t) for t in group], SOURCE) for group in (texts, texts[:1])]
    mixed, only_copy = map(demote_copies, lists, Cosines().score(lists))
    assert mixed[0] < 0.7 and mixed[1:].tolist() == [0.7, 0.9] and only_copy.tolist() == [1.0]


def test_the_wrong_language_is_the_sources_or_the_minoritys_unless_one_is_given():
    french = "Le conseil a décidé de laisser le vieux pont ouvert jusqu'à la fin de l'année."
    english = "The old bridge will stay open for the rest of this year, the councillors decided."
    texts = [english, english, english, GERMAN, GERMAN, french, "OK"]
    nbest = NBestList(0, [Hypothesis(text) for text in texts], LONG)
    assert Guards("").score([nbest])[0][:, list(GUARDS).index("language")].tolist() == [
        -1,
        -1,
        -1,
        0,
        0,
        -1,
        0,
    ]
    assert Guards("", "fr").score([nbest])[0][:, list(GUARDS).index("language")].tolist() == [
        -1,
        -1,
        -1,
        -1,
        -1,
        0,
        0,
    ]
