import random
from decimal import Decimal

import numpy as np
import pytest
from babel.numbers import format_decimal

from fairseq_ext import Hypothesis, NBestList, Reranker, read_lists
from fairseq_ext.faults.guards import run_guards
from fairseq_ext.faults.numbers import changed_numbers
from fairseq_ext.features.guards import GUARDS, Guards
from fairseq_ext.features.similarity import demote_copies
from fairseq_ext.lists.scorer import Scorer
from tests.tuning.test_checks import SHARED, needs_shared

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
        (LONG, f"<think>\nHm: easy\n</think>\n{GERMAN}", {"thinking", "markup"}),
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


def fired(source, *texts):
    found = run_guards(texts, source)
    return [{name for name, values in found.items() if values[i]} for i in range(len(texts))]


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("The bag weighs 1.5 kg.", "Die Tasche wiegt 1,5 kg.", "Die Tasche wiegt 15 kg."),
        ("It was -5 degrees there.", "Dort waren es minus 5 Grad.", "Dort waren es 5 Grad."),
        (
            "The firm earned 2 billion.",
            "Die Firma verdiente 2 Milliarden.",
            "Die Firma verdiente 2 Billionen.",
        ),
        ("The town has 40,000 people.", "这个镇有4万人。", "这个镇有40万人。"),
        (
            "公司赚了3亿5000万元。",
            "The firm earned 350 million yuan.",
            "The firm earned 35 million yuan.",
        ),
        (
            "The shop shuts at 8 pm.",
            "Der Laden schließt um 20 Uhr.",
            "Der Laden schließt um 18 Uhr.",
        ),
        ("The shop shuts at 8 pm.", "商店晚上8点关门。", "商店上午8点关门。"),
        ("We will open again in June.", "我们将在6月重新开放。", "我们将在7月重新开放。"),
        ("He bought 12 old chairs.", "Er kaufte zwölf alte Stühle.", "Er kaufte elf alte Stühle."),
        (
            "We walked for 10 miles.",
            "Wir sind 16 Kilometer gelaufen.",
            "Wir sind 61 Kilometer gelaufen.",
        ),
        ("It costs 25 dollars.", "يكلف ٢٥ دولارًا.", "يكلف ٢٫٥ دولارًا."),
        (
            "The house was built in 1987.",
            "Das Haus wurde 1987 gebaut.",
            "Das Haus wurde damals gebaut.",
        ),
    ],
)
def test_numbers_are_compared_by_value(source, right, wrong):
    assert fired(source, right, wrong) == [set(), {"numbers"}]


def test_a_number_is_the_same_however_its_language_groups_it():
    rng = random.Random(0)
    for _ in range(200):
        value = Decimal(rng.randrange(10 ** rng.randint(2, 9))) / rng.choice([1, 10, 100])
        source, text = (
            format_decimal(value, locale=rng.choice(["en", "de", "fr", "de_CH", "hi"]))
            for _ in "ab"
        )
        assert not changed_numbers(f"x {text} y", f"x {source} y")
        assert changed_numbers(f"x {text} y", f"x {value * 7 + 12345} y")


@pytest.mark.parametrize(
    ("source", "right", "wrong", "guard"),
    [
        (
            "Open the app on your iPhone.",
            "Откройте приложение на iPhone.",
            "Откройте 应用 на вашем iPhone.",
            "script",
        ),
        (
            "他今天很早就出门了。",
            "He left the house very early today.",
            "He left the house 很早 today, you see.",
            "script",
        ),
        (
            "The bridge is closed for repairs until spring. Please use the ferry.",
            "Die Brücke ist bis zum Frühjahr wegen Reparaturen gesperrt, "
            "bitte nehmen Sie die Fähre.",
            "Die Brücke ist bis zum Frühjahr wegen Reparaturen gesperrt.",
            "omission",
        ),
    ],
)
def test_foreign_words_and_lost_sentences(source, right, wrong, guard):
    assert fired(source, right, wrong) == [set(), {guard}]


@needs_shared
@pytest.mark.parametrize(
    ("case", "picks"),
    [
        ("number-values", [0, 0, 0, 0, 1]),
        ("false-refusal", [0, 0, 0]),
        ("placeholders", [1, 1]),
        ("mixed-script", [1, 1]),
        ("dropped-sentence", [1, 1]),
    ],
)
def test_the_reported_cases(case, picks):
    lists = list(read_lists(SHARED / "cases" / case / "test.jsonl"))
    assert [index for _, index in Reranker(features=["guards"]).pick(lists)] == picks
    if case != "false-refusal":  # There, neither has a fault that a guard can see.
        assert all(bool(a) != bool(b) for a, b in (fired(n.source, *n.texts) for n in lists))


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


@pytest.mark.parametrize(
    "text",
    [
        "A empresa gastou {} mil milhões de dólares na nova fábrica no ano passado.",
        "أنفقت الشركة {} مليارات دولار على المصنع الجديد العام الماضي.",
        "Gumastos ang kumpanya ng {} bilyong dolyar sa bagong pabrika noong nakaraang taon.",
        "L'empresa va gastar {} milers de milions de dòlars en la nova fàbrica l'any passat.",
        "החברה הוציאה {} מיליארד דולר על המפעל החדש בשנה שעברה.",
        "कंपनी ने पिछले साल नए कारखाने पर {}00 करोड़ डॉलर खर्च किए।",
        "Kampuni hiyo ilitumia dola bilioni {} kwa kiwanda kipya mwaka jana.",
    ],
    ids="pt ar tl ca he hi sw".split(),
)
def test_a_billion_is_read_as_each_language_writes_it(text):
    source = "The company spent 3 billion dollars on the new factory last year."
    assert [changed_numbers(text.format(count), source) for count in (3, 4)] == [0, 1]
