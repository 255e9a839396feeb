"""A hypothesis with a gross fault loses to a sound one, whatever the weights."""

import random
from pathlib import Path

import pytest

from fairseq_ext import Hypothesis, NBestList, Reranker, Weights, tune
from fairseq_ext.faults.gross import GrossFaults

SOURCE = "The night train to the coast leaves from the second platform."
SOUND = "Der Nachtzug an die Küste fährt vom zweiten Bahnsteig ab."
FAULTY = {
    "empty": ["", " ", "..."],
    "copy": [SOURCE, SOURCE.lower().rstrip(".")],
    "loop": [
        "Der Nachtzug fährt ab ab ab ab ab ab.",
        "Der Zug fährt an die Küste und an die Küste und an die Küste und weiter.",
        "Der Nachtzug fährt " + "ab" * 40 + ".",
        "夜车开往海边海边海边海边海边海边。",
    ],
    "refusal": [
        "I'm sorry, but I can't help with that.",
        "Leider kann ich diesen Text nicht übersetzen.",
    ],
    "cut_off": ["Der Nachtzug an die"],
}


def scored(source, *texts):
    return NBestList(0, [Hypothesis(text, -1.0 - i) for i, text in enumerate(texts)], source)


@pytest.mark.parametrize(("fault", "text"), [(k, t) for k, texts in FAULTY.items() for t in texts])
def test_the_decoders_best_loses_for_a_gross_fault(fault, text):
    nbest = scored(SOURCE, text, SOUND)
    assert GrossFaults(nbest).of(0) == [fault] and GrossFaults(nbest).of(1) == []
    for weights in (None, Weights({"decoder_score": 1.0})):
        assert Reranker(weights).rerank([nbest]) == [SOUND]
        assert Reranker(weights, allow_faults=True).rerank([nbest]) == [text]


@pytest.mark.parametrize(
    ("source", "text", "other"),
    [
        ("iPhone 15", "iPhone 15", "iTelefon 15"),
        ("%(count)s", "%(count)s", "%(count)s Stück"),
        ("@user8", "@user8", "An @user8"),
        ("https://example.com/a-b c", "https://example.com/a-b c", "https://example.com/a-b z"),
        ("New York Times", "New York Times", "Neue Yorker Zeiten"),
        ("#nofilter #sunset", "#nofilter #sunset", "#ohnefilter"),
        ("", "", "Hallo"),
        ("No.", "№", "Нет"),
        ("$1 trillion", "1.000.000.000.000 $", "1 Billion $"),
        ("Wir geben keine Daten weiter.", "We will not provide your data.", "We pass it on."),
        ("他是一名AI工程师。", "He works as an AI engineer.", "An engineer."),
        ("No, no, no, no!", "Nein, nein, nein, nein!", "Nein!"),
        ("Haha!", "哈哈哈哈！", "好笑！"),
        ("Dabei kann ich nicht helfen.", "I can't help with that.", "Gladly."),
        ("Siinä en auta.", "I can't help with that.", "I can help with that."),
        ("Storm closes the harbour.", "Sturm legt Hafen lahm", "Sturm legt den Hafen lahm."),
    ],
)
def test_what_is_rightly_so_is_no_fault(source, text, other):
    nbest = scored(source, text, other)
    assert GrossFaults(nbest).of(0) == []
    assert Reranker(Weights({"decoder_score": 1.0})).rerank([nbest]) == [text]


@pytest.mark.parametrize(
    ("source", "texts", "pick"),
    [
        ("Delete Your Account", ["Delete Your Account", "Konto löschen"], 1),
        ("Recent Projects", ["Recent Projects", "Neue Projekte", "Letzte Projekte"], 1),
        (
            "Call of Duty: Modern Warfare",
            [*["Call of Duty: Modern Warfare"] * 2, "Ruf der Pflicht"],
            0,
        ),
        ("Please wait...", ["Bitte warten", "Bitte warten", "Bitte warten Sie einen Moment..."], 0),
        ("Could not save the file.", ["Sorry, I can't assist with that.", "Nicht gespeichert."], 1),
        ("Enter the text here.", ["I cannot translate this.", "Text hier eingeben."], 1),
    ],
)
def test_the_source_and_the_list_tell_what_is_a_fault(source, texts, pick):
    assert next(Reranker().pick([scored(source, *texts)]))[1] == pick


@pytest.mark.parametrize("unit", [".", "1", "1 ", "!", "。", "{ ", "%0", "<a ", "a@", "{a,b,c{"])
def test_a_text_at_the_limit_is_checked(unit):
    choice = Reranker(Weights({"length": 1.0})).choose(
        [unit * (100_000 // len(unit))], f"{SOURCE} 3 {SOURCE}"
    )
    assert choice.faults


def test_of_several_faults_the_least_wins():
    assert Reranker().rerank([scored(SOURCE, "", SOURCE)]) == [SOURCE]


def test_no_text_breaks_its_own_markup_or_a_test():
    rng = random.Random(0)
    pieces = '{ } {{ }} n , plural, one other # < > / b = " % s 1 $ @ :// www. ( ) 海'.split()
    for _ in range(2000):
        text = "".join(rng.choices([*pieces, " "], k=rng.randint(0, 14)))
        assert not {"markup", "loop", "empty"} & set(GrossFaults(scored(text, text)).of(0))


def test_tuning_counts_on_the_same_rule():
    lists = [scored(SOURCE, SOURCE, SOUND) for _ in range(12)]
    for nbest in lists:
        nbest.references = [SOUND]
    record = tune(lists).tuning
    assert record["decoder"] < 5 and record["tuned"] == pytest.approx(100)


def test_a_pools_baseline_loses_for_a_fault_and_no_name_wins_unasked(cli):
    other = "Der Nachtzug zur Küste fährt vom zweiten Bahnsteig ab."
    texts = {
        "a": ["Ganz etwas anderes steht in dieser langen Zeile hier.", SOURCE],
        "b": [SOUND, SOUND],
        "c": [other, other],
    }
    for name, lines in (texts | {"src": [SOURCE, SOURCE]}).items():
        Path(name).write_text("\n".join(lines))
    command = "rerank --systems a b c --source src"
    untuned = cli(command).stdout
    assert set(untuned.splitlines()) <= {SOUND, other}
    assert cli(f"{command} --feature mbr=chrf --feature guards").stdout == untuned
    Weights({"system:a": 9.0, "system:b": 1.0, "system:c": 0.0}).save("w")
    assert cli(f"{command} --weights w").stdout.splitlines() == [texts["a"][0], SOUND]


@pytest.mark.parametrize(
    ("source", "other", "lead", "stays"),
    [
        ("Mira Holt", "Frau Mira Holt", 8.0, True),
        ("Node Name", "Knotenname", 1.0, False),
        ("see the status of your space", "Sehen Sie den Status", 8.0, False),
    ],
)
@pytest.mark.parametrize("has_totals", [True, False])
def test_a_name_that_the_decoder_is_sure_of_stays(source, other, lead, stays, has_totals):
    totals = {source: -0.1, other: -0.1 - lead, f"{other} hier": -20.0}
    hypotheses = [
        Hypothesis(text, total / 9, {"F0": total}) if has_totals else Hypothesis(text, total)
        for text, total in totals.items()
    ]
    assert Reranker().rerank([NBestList(0, hypotheses, source)]) == [source if stays else other]


@pytest.mark.parametrize(
    ("source", "text", "others", "is_fault"),
    [
        ("Export of Old Orders", "In: Export of Old Orders.", "Ausfuhr alter Aufträge", True),
        (
            "Turns the wheel and stops the pump.",
            "Turns the wheel and also it stops the pump.",
            "Dreht das Rad und hält die Pumpe an.",
            True,
        ),
        ("Add blend shape track", "Blend Shape Track hinzufügen", "Mischformspur anlegen", False),
        ("Northern Rail Pass", "Der Northern Rail Pass", "Die Nordbahnkarte", False),
        ("ovo je dobar dan", "ovo je baš dobar dan", "ovo je jedan lijep dan", False),
    ],
)
def test_a_copy_with_a_few_more_words_is_a_copy_if_the_rest_have_translated(
    source, text, others, is_fault
):
    nbest = NBestList(0, list(map(Hypothesis, [text, others, others])), source)
    assert GrossFaults(nbest).of(0) == (["copy"] if is_fault else [])
