"""The memory finds what a plain search of every pair finds."""

import random

import pytest

from fairseq_ext import InputError
from fairseq_ext.text.memory.adapting import adapt
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.text.memory.pairs import Pair
from fairseq_ext.text.memory.shelf import Shelf


def memory_of(*shelves):
    return Memory([Shelf.of(Pair(*each) for each in pairs) for pairs in shelves])


def plain_closeness(first, second):
    first, second = first.split(), second.split()
    row = list(range(len(second) + 1))
    for i, word in enumerate(first, 1):
        above, row = row, [i]
        for j, other in enumerate(second):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return 1 - row[-1] / max(len(first), len(second))


def test_the_closest_match_is_that_of_a_full_search():
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefgh", k=4)) for _ in range(60)]
    sources = [" ".join(rng.choices(words, k=rng.randint(1, 9))) for _ in range(600)]
    memory = memory_of([(source, source.upper()) for source in sources])
    for source in rng.sample(sources, 25):
        query = " ".join(rng.choice(words) if rng.random() < 0.2 else w for w in source.split())
        best = max(plain_closeness(query, each) for each in sources)
        [first, *rest] = memory.matches(query)
        assert first.closeness == pytest.approx(best, abs=1e-4)
        for match in (first, *rest):
            assert match.translation == match.source.upper()
            assert match.closeness == pytest.approx(plain_closeness(query, match.source), abs=1e-4)


@pytest.mark.parametrize(
    ("old", "translation", "new", "expected"),
    [
        ("Page 3 of 10", "Seite 3 von 10", "Page 10 of 12", "Seite 10 von 12"),
        ("{a} in {b}", "{b} enthält {a}", "{file} in {dir}", "{dir} enthält {file}"),
        ("Open %s", "%s öffnen", "Open %d", "%d öffnen"),
        ("Save", "Speichern", "  Save\n", "  Speichern\n"),
        ("Wait 1 hour", "Eine Stunde warten", "Wait 2 hour", None),
        ("2 by 2", "2 mal 2", "3 by 4", None),
        ("Open 3", "3 öffnen", "Close 3", None),
        ("Save", "Speichern", "SAVE", None),
        ("An MP3 song", "Ein MP3-Lied", "An MP4 song", None),
        ("第3章", "Kapitel 3", "第12章", "Kapitel 12"),
    ],
)
def test_a_translation_takes_new_values_only_where_their_place_is_sure(
    old, translation, new, expected
):
    assert adapt(translation, old, new) == expected
    assert memory_of([(old, translation)]).approved(new) == ([expected] if expected else [])


def test_the_context_decides_and_then_the_later_file():
    old = [("Open", "Öffnen", "verb"), ("Open", "Offen", "state"), ("Open", "Auf"), ("Go", "Los")]
    memory = memory_of(old, [("Open", "Geöffnet", "state"), ("Go", "Weiter")])
    assert memory.approved("Open", "verb") == ["Öffnen"]
    assert memory.approved("Open", "state") == ["Geöffnet"]
    assert memory.approved("Open") == ["Auf"]
    assert memory.approved("Go") == ["Weiter"]
    assert [match.translation for match in memory.matches("Go on")] == ["Weiter"]


def test_several_translations_of_a_source_come_with_the_commonest_first():
    pairs = [("Hi", "Hallo"), ("Hi", "Guten Tag"), ("Hi", "Guten Tag"), ("Hi", "Moin")]
    assert memory_of(pairs).approved("Hi")[0] == "Guten Tag"
    assert sorted(memory_of(pairs).approved("Hi")) == ["Guten Tag", "Hallo", "Moin"]


def test_a_sentence_of_a_paragraph_is_an_example_but_not_approved():
    memory = memory_of([("Open the file. Then save it.", "Öffnen Sie die Datei. Dann speichern.")])
    found = memory.find("Then save it.")
    assert found.approved == []
    assert found.examples["Then save it."][0].translation == "Dann speichern."


def test_a_rare_word_gets_an_example_however_distant():
    close = [(f"click on the {'very ' * n}button", "klicken") for n in range(12)]
    memory = memory_of([*close, ("a gizmo has handles that you can drag around", "Gizmo")])
    [examples] = memory.find("click on the gizmo").examples.values()
    assert examples[0].translation == "klicken" and examples[-1].translation == "Gizmo"


@pytest.mark.parametrize("pairs", [[], [("?", "?")], [(" ", "x")]])
def test_a_memory_without_words_finds_nothing(pairs):
    found = memory_of(pairs).find("Hello 世界")
    assert (found.approved, found.matches, found.examples) == ([], [], {})


def test_a_stored_shelf_opens_whole_and_damage_is_named(tmp_path):
    pairs = [Pair("Größe\n%d", "Size\n%d", "menu"), Pair("東京", "Tokio")]
    Shelf.of(pairs).save(tmp_path)
    shelf = Shelf.load(tmp_path)
    assert [shelf[0], shelf[1]] == pairs
    assert Memory([shelf]).approved("東京") == ["Tokio"]
    (tmp_path / "texts.npy").write_bytes((tmp_path / "texts.npy").read_bytes()[:-5])
    with pytest.raises(InputError, match="missing or damaged"):
        Shelf.load(tmp_path)
