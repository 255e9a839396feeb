"""A source as a model reads it, with a made-up tokenizer that knows little more than ASCII."""

import random
import re
import string
import time
import unicodedata

import pytest

from fairseq_ext.text.markup import breaks_markup
from fairseq_ext.text.masking.alphabet import Alphabet
from fairseq_ext.text.masking.demands import Demands
from fairseq_ext.text.masking.source import ModelSource
from tests.text.marked_texts import marked_sentence, marked_text

KNOWN = set(string.printable + "áäöü。一二三") - set("<{}`~^\\")
WORDS = {"here", "Anna", "home", "free", "Free", "Berlin", "NASA", "to", "Send", "Warning", "</s>"}


def tokenize(text, known=KNOWN):
    text = unicodedata.normalize("NFKC", text).replace("\xad", " ")
    return [
        token
        for word in text.split()
        for token in (
            [hash(word)] if word in WORDS else [ord(c) * (c in known) for c in word + " "]
        )
    ]


def read(text, limit=200, rare="", known=KNOWN, **settings):
    def ids(text):
        return tokenize(text, known)

    return ModelSource(text, Alphabet(ids, ids, 0, rare), limit, **settings)


def masked(text, **settings):
    return [segment.masked for segment in read(text, **settings).segments]


def translate(text, model=lambda text: text, **settings):
    source = read(text, **settings)
    return source.join([each.unmask(model(each.masked)) for each in source.segments])


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("Mr Dvořák of Łódź", ["Mr Dvorák of Lodz"]),
        ("Dvorák is not Dvořák", ["Dvorák is not XQ"]),
        ("tō go", ["XQ go"]),
        ("take 50 µg or ½ → go", ["take 50 XQ or XZ * go"]),
        ("2 * 3 < 7 is so", ["2 * 3 @ 7 is so"]),
        ("Wait… a «ﬁne» day", ['Wait... a "fine" day']),
        ("gov\xadern\u200bment", ["government"]),
        ("Hit <b>it</b>, {name} or %s", ["Hit [b] it[/b], XQ or %s"]),
        ("  ## <b>Title</b> 🎉\n", ["Title"]),
        ("a<x/>b<y/> <z/>", ["a XQ b XZ XK"]),
        ("E&xit", ["Exit"]),
        ("don&apos;t &amp; go", ["don't &amp; go"]),
        ("SEND NASA TO BERLIN FREE", ["Send NASA to Berlin free"]),
        ("WARNING: it is hot", ["Warning:", "it is hot"]),
        ("Oh no! I am Anna. I live here. Why?", ["Oh no!", "I am Anna.", "I live here.", "Why?"]),
        ("See Sched. B, incl. Kit No. 4", ["See Sched. B, incl. Kit No. 4"]),
        ("Am 3. Mai kommt z. B. Dr. Meier", ["Am 3. Mai kommt z. B. Dr. Meier"]),
        ("<b>Go home.</b> Use `a. B` here.", ["Go home.", "Use XQ here."]),
        ("a line that somebody has\nwrapped", ["a line that somebody has wrapped"]),
        ("apples\npears\tplums", ["apples", "pears", "plums"]),
        ("一。二。", ["一。", "二。"]),
        *((text, []) for text in ("7", " * * * ", "\u200b", "%s: %d", "2031-04-09", "東京")),
    ],
)
def test_what_the_model_reads(source, seen):
    assert masked(source) == seen


def test_a_model_that_copies_gives_every_source_back():
    rng = random.Random(1)
    for _ in range(400):
        source, _ = marked_text(rng)
        known = KNOWN | set(rng.choice(["", "<{}`~"]))
        assert translate(source, known=known, limit=rng.choice([None, 70, 200])) == source
        assert all(0 not in tokenize(text, known) for text in masked(source, known=known))


@pytest.mark.parametrize(
    ("source", "written", "translation"),
    [
        ("Dvořák sings", "Dvoráks Lied", "Dvořáks Lied"),
        ("a<x/>b, {c}.", "c XQ d, XZ .", "c<x/>d, {c}."),
        ("the Ił flies", "Illustre Il", "Illustre Ił"),
        ("SEND IT TO {name} FREE", "an XQ schicken", "AN {name} SCHICKEN"),
        (" _Save: ", "Speichern:", " _Speichern: "),
        ("go 10\xa0km", "10 km gehen", "10\xa0km gehen"),
        ("For example::", "Zum Beispiel:", "Zum Beispiel::"),
        ("one two three four five\nsix seven", "a b c d e f g h", "a b c d e f\ng h"),
        ("一。二。", "One.", "One. One."),
        ("Go home. Go home.", "一。", "一。一。"),
    ],
)
def test_what_the_user_gets(source, written, translation):
    assert translate(source, lambda _: written) == translation


def test_a_character_that_training_hardly_showed_gets_a_stand_in():
    assert masked("Bär", rare="ä") == ["Bar"] and masked("Bär") == ["Bär"]


def test_a_model_without_a_limit_reads_a_whole_document():
    assert masked(" Go home. Stay.\n\nNow! ", limit=None) == ["Go home. Stay.\n\nNow!"]


def test_segments_fit_and_lose_nothing():
    rng = random.Random(1)
    parts = [
        "Word",
        "x" * 40,
        " ",
        " ",
        ". ",
        ", ",
        "\n",
        "\r\n",
        "。",
        "一",
        "\t",
        '"',
        "Dr. ",
        "%s",
    ]
    for _ in range(300):
        source = "".join(rng.choices(parts, k=rng.randint(1, 40))) + "end"
        limit = rng.randint(8, 100)
        assert "".join(translate(source, limit=limit).split()) == "".join(source.split())
        assert translate(source, limit=limit).count("\n") == source.count("\n")
        assert all(len(tokenize(text)) <= limit for text in masked(source, limit=limit))


@pytest.mark.parametrize(
    ("translation", "outputs"),
    [
        (" Geh z. B. <b>heim</b>. Ich wohne hier.", ["Geh z. B. [b] heim[/b].", "Ich wohne hier."]),
        ("Geh <b>heim</b>, ich wohne hier.", ["Geh [b] heim[/b], ich wohne hier."]),
        ("Geh <b>heim</b>.", ["Geh [b] heim[/b]."]),
    ],
)
def test_a_translation_is_scored_by_sentences_where_it_has_them(translation, outputs):
    pairs = read(" Please go <b>home</b>. I live here.").pairs(translation)
    assert [output for _, output in pairs] == outputs
    assert " ".join(seen for seen, _ in pairs) == "Please go [b] home[/b]. I live here."


def test_a_translation_that_spells_an_ampersand_out_is_paired_with_a_plain_one():
    source = read("salt &amp; pepper")
    assert source.pairs("Salz und Pfeffer") == [("salt & pepper", "Salz und Pfeffer")]
    assert source.pairs("Salz &amp; Pfeffer") == [("salt &amp; pepper", "Salz &amp; Pfeffer")]


def test_a_translation_of_a_long_source_is_always_scored_in_parts():
    pairs = read("I live here. " * 50, limit=30).pairs("ich wohne hier und " * 50)
    assert len(pairs) == 50 and " ".join(b for _, b in pairs) == ("ich wohne hier und " * 50)[:-1]
    assert max(len(output) for _, output in pairs) < 30


@pytest.mark.slow
@pytest.mark.parametrize(
    "part", ["a ", "a\n", "<b>a</b> ", "ř½ ", "Go home. ", " ", ". ", "A", "_a"]
)
def test_a_long_line_takes_time_in_proportion(part):
    def seconds(count):
        start = time.process_time()
        source = read(f"a {part * count} a")
        source.pairs(source.text)
        return time.process_time() - start

    assert seconds(4000) < 30 * max(seconds(400), 0.005)


def demands_of(source, terms=()):
    [segment] = read(source, known=KNOWN | set("<{}`~")).segments
    return segment, Demands(segment.masked, segment.kept, terms, segment.addresses)


def accepts(demands, text):
    state = demands.after(0, text)
    return state is not None and demands.has_marks(state)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("a %s b %d c", ["%s x %d"], ["%d x %s", "%s x", "%s %d %s", "x%s %d"]),
        ("a {x} b {y} c", ["{y} {x}-z"], ["{y} {z} {x}", "{x}{x}{y}"]),
        (
            "a <b>b <i>c</i></b> d <u>e</u>",
            ["<u> x</u> <b> <i> y</i> z</b>"],
            [
                "<b> x</b> <i> y</i> <u> z</u>",
                "<b> x <i> y</b></i> <u> z</u>",
                "<b> x <i> </i></b> <u> z</u>",
            ],
        ),
        ("a *not* **b** c", ["**x** *y*"], ["* y* **x**", "*y* **x*"]),
        ("see www.a.org now", ["www.a.org, x"], ["www.a.org-Seite", "www.b.org www.a.org"]),
        ("use --force or max_width", ["max_width x --force"], ["--Kraft max_width"]),
    ],
)
def test_the_marks_are_demanded_once_and_nested(source, right, wrong):
    _, demands = demands_of(source)
    assert all(accepts(demands, text) for text in right)
    assert not any(accepts(demands, text) for text in wrong)


def test_following_what_is_wanted_leads_to_sound_markup():
    rng, sound = random.Random(2), 0
    for _ in range(300):
        source, _ = marked_sentence(rng)
        segment, demands = demands_of(f"so {source} now")
        state, text = 0, ""
        assert accepts(demands, segment.masked)
        while not demands.has_marks(state):
            step = rng.choice([*sorted(demands.wanted(state)), " wort", "wort"])
            if (following := demands.after(state, step)) is not None:
                state, text = following, text + step
        sound += not breaks_markup(segment.unmask(text), segment.text)
    assert sound >= 290  # Marks that touch may read as another. The repair sees to those.


def test_a_term_is_progress_in_a_compound_but_a_short_one_only_at_a_words_start():
    _, demands = demands_of("a b", [["Speicher"], ["Art"]])
    progress = {
        t: demands.progress(demands.after(0, t)) for t in ("Karte", "Arten", "Datenspeicher")
    }
    assert 0 == progress["Karte"] < progress["Arten"] < progress["Datenspeicher"]
    assert "icher" in demands.wanted(demands.after(0, "im Spe"))
    assert re.fullmatch(" Art Speicher", "".join(sorted(demands.wanted(demands.after(0, "im")))))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Wir treffen uns am 3. Mai in Berlin bzw. Potsdam.", "Danach fahren wir nach Hause."],
        ["Пушкин родился в Москве.", "Он жил на ул. Мойки до самой смерти."],
        ["Äpfel bzw. Birnen.", "Gut."],  # Too short to tell its language.
    ],
)
def test_a_source_is_cut_by_the_rules_of_its_own_language(sentences):
    def words(text):  # Each is one token, so that none passes for an abbreviation.
        return list(map(hash, text.split()))

    source = ModelSource(" ".join(sentences), Alphabet(words, words, 0), 200)
    assert [segment.text for segment in source.segments] == sentences
