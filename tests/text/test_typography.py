"""The typography that references prefer, and the letters of their language."""

import random
import unicodedata

import pytest

from fairseq_ext.text.alphabets import letters_of_language, names_in_language
from fairseq_ext.text.typography import apply_typography, learn_initials, learn_typography

FRENCH = ["Vraiment\u202f? Il dit\u00a0: «\u00a0oui\u00a0»", "Ouvrir\u00a0…"]


def plain(text):
    return unicodedata.normalize("NFKC", text)


def is_lost(character):
    return plain(character) != character


def test_the_table_restores_what_was_normalized():
    table = learn_typography(FRENCH * 5, is_lost)
    assert [apply_typography(plain(text), table) for text in FRENCH] == FRENCH
    assert apply_typography("Oui ! à 10:30 ..... bon...", table) == "Oui ! à 10:30 ..... bon…"


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        (["a\u00a0?"] * 4, {}),
        (["a\u00a0?"] * 6 + ["a ?"] * 5, {}),
        (["a\u00a0?"] * 3 + ["a\u202f?"] * 4 + ["a ?"] * 2, {" ?": "\u202f?"}),
        (["a …"] * 5 + ["a..."], {"...": "…"}),
        (["a\u00a0..."] * 5, {" ...": "\u00a0..."}),
    ],
)
def test_a_rule_needs_a_clear_majority_of_a_handful(references, expected):
    assert learn_typography(references, is_lost) == expected


def test_what_the_model_can_write_is_left_to_it():
    assert learn_typography(FRENCH * 5, lambda _: False) == {}
    assert learn_typography(["a\u00a0…"] * 5, str.isspace) == {" …": "\u00a0…"}


def test_it_changes_nothing_but_the_form():
    rng, table = random.Random(0), learn_typography(FRENCH * 5, is_lost)
    for _ in range(300):
        text = "".join(rng.choices("a ..?:«»", k=12))
        assert plain(apply_typography(text, table)) == text


@pytest.mark.parametrize(
    ("text", "has", "lacks"),
    [
        ("Ein Mann steht mit seinem Hund vor dem Haus und wartet.", "ÄÖÜäöüß", "ÉA"),
        ("Un homme attend devant la maison avec son chien.", "ÀÇÉÊœëï", "Ä"),
        ("Một người đàn ông đứng trước nhà với con chó.", "Đđ", "Ä"),
        ("一个男人和他的狗站在房子前面。", "", "一"),
        ("", "", "Ä"),
    ],
)
def test_a_language_has_letters_that_its_sample_lacks(text, has, lacks):
    letters = set(letters_of_language([text] * 3))
    assert letters >= set(has) and not letters & set(lacks)


def test_a_confused_capital_is_mended_only_where_the_texts_leave_no_doubt():
    table = learn_initials(["Bitte öffnen", "Köpfe", "Ölend und Älend", "Änderung"], "ÄÖë")
    mended = apply_typography("Äffnet, Önderung, Äpfel, Älend, Ölend", table)
    assert mended == "Öffnet, Änderung, Äpfel, Älend, Ölend"


def test_the_names_of_countries_settle_their_capitals():
    names = names_in_language(
        ["Ein Mann sitzt mit seinem Hund auf einer Bank und liest die Zeitung."]
    )
    assert apply_typography("Ästerreich, Äste", learn_initials(names, "ÄÖ")) == "Österreich, Äste"
