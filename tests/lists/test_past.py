"""Past translations in TMX, tables and catalogues, against files that other code has written."""

import csv
import gzip
import logging
import random
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fairseq_ext import InputError
from fairseq_ext.lists import xml_records
from fairseq_ext.lists.language_choice import agree
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.past import read_pairs
from fairseq_ext.text.markup import breaks_markup, without_markup
from fairseq_ext.text.memory.pairs import Pair

PIECES = [
    "Haus",
    "file",
    "ß",
    "語",
    "😀",
    " ",
    " ",
    "\n",
    "\t",
    '"',
    "'",
    ",",
    ";",
    "<b>",
    "&",
    "%s",
]
HOUSE = Pair("house", "Haus")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)


def random_pairs(generator, count):
    def text():
        first, last = generator.choices(["word", '"', "Ä", "<i>"], k=2)
        return f"{first}{''.join(generator.choices(PIECES, k=generator.randrange(8)))}x{last}"

    return [Pair(text(), text()) for _ in range(count)]


def unit(attributes="", props="", **texts):
    variants = (
        f'<tuv xml:lang="{code.replace("_", "-")}"><seg>{text}</seg></tuv>'
        for code, text in texts.items()
    )
    return f"<tu {attributes}>{props}{''.join(variants)}</tu>\n"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def tmx(*units, source="en", name="past.tmx", start=""):
    body = f'<header srclang="{source}"/><body>\n{"".join(units)}</body>'
    return write(name, f'{start}<tmx version="1.4">{body}</tmx>')


@pytest.mark.parametrize("seed", range(20))
def test_a_random_memory_comes_back(seed, monkeypatch):
    generator = random.Random(seed)
    monkeypatch.setattr(xml_records, "_CHUNK_BYTES", generator.choice([7, 100, 1 << 20]))
    pairs, root = random_pairs(generator, 15), ElementTree.Element("tmx")
    ElementTree.SubElement(root, "header", srclang="en")
    body = ElementTree.SubElement(root, "body")
    for pair in pairs:
        element = ElementTree.SubElement(body, "tu")
        texts = [("EN", pair.source), ("de-DE", pair.translation), ("fr", "maison")]
        for code, text in generator.sample(texts, 3):
            variant = ElementTree.SubElement(element, "tuv", {"xml:lang": code})
            ElementTree.SubElement(variant, "seg").text = text
    ElementTree.indent(root)
    data = ElementTree.tostring(root, generator.choice(["utf-8", "utf-16", "iso-8859-1"]))
    path = Path(generator.choice(["past.TMX", "past.tmx.gz"]))
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    assert read_pairs(path, LanguagePair(target="de")).pairs == pairs
    turned = read_pairs([path], LanguagePair("deu", "en-US")).pairs
    assert turned == [Pair(pair.translation, pair.source) for pair in pairs]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_table_comes_back(seed):
    generator = random.Random(seed)
    pairs = random_pairs(generator, 15)
    header = generator.choice([[], [("Source", "Target")], [("en", "de")]])
    quoting = generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    encoding = generator.choice(["utf-8", "utf-8-sig", "utf-16"])
    with Path("past.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=generator.choice(",;\t"), quoting=quoting)
        writer.writerows([*header, *(pair[:2] for pair in pairs)])
    assert read_pairs("past.csv").pairs == pairs


def test_quotes_in_a_corpus_belong_to_its_texts():
    path = write("past.tsv", '"Yes."\t"Ja."\n"Stop, he said.\tHalt, sagte er.\n')
    assert [pair.source for pair in read_pairs(path).pairs] == ['"Yes."', '"Stop, he said.']


def test_a_header_names_the_columns_that_count(caplog):
    rows = "id,German,English,context,status\n1,Haus,house,noun,final\n2,Hund,cat,,draft\n3,,dog\n"
    past = read_pairs(write("past.csv", rows), LanguagePair("en"))
    assert past.pairs == [Pair("house", "Haus", "noun")]
    assert past.languages == LanguagePair("en", "de")
    assert "Left out: 1 not approved, 1 without a source or a translation." in caplog.text


def test_only_approved_units_count(caplog):
    path = tmx(
        unit(props='<prop type="x-context">noun</prop>', en="house", de="Haus"),
        unit(props='<prop type="x-ConfirmationLevel">Draft</prop>', en="cat", de="Hund"),
        unit('creationid="MT!"', en="dog", de="Katze"),
        unit('creationid="MT!" changeid="anna"', en="mouse", de="Maus"),
        unit(en="tree", de=""),
        unit(en="tree", fr="arbre"),
    )
    past = read_pairs(path, LanguagePair("en", "de"))
    assert past.pairs == [Pair("house", "Haus", "noun"), Pair("mouse", "Maus")]
    assert past.place(1) == (Path(path), 5)
    assert caplog.messages == [
        "past.tmx: read 2 approved pairs from en to de. Left out: 2 not approved, "
        "1 without a source or a translation, 1 in other languages."
    ]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('<bpt i="1">&lt;b></bpt>a<ept i="1">&lt;/b></ept> <ph>%s</ph>', "<b>a</b> %s"),
        ('<bpt i="1">{\\b </bpt>a<ept i="1">}</ept>', '<g id="1">a</g>'),
        ('<bpt i="7" x="3" type="bold"/>a<ept i="7"/><ph x="4"/>', '<g id="1">a</g><x id="2"/>'),
        ('<it pos="begin">&lt;i></it>a<ut>\\par</ut>', '<x id="1"/>a<x id="2"/>'),
        ('<hi type="term">a<ph>[1<sub>note</sub>]</ph></hi>', '<g id="1">a<x id="2"/></g>'),
    ],
)
def test_inline_elements_become_protected_markup(segment, text):
    [pair] = read_pairs(tmx(unit(en=segment, de=segment))).pairs
    assert pair == Pair(text, text)
    assert without_markup(text).strip() == "a" and breaks_markup(text, "a")


def test_an_element_keeps_its_id_where_the_translation_moves_it():
    path = tmx(unit(en="<ph>\\a</ph> of <ph>\\b</ph>", de="<ph>\\b</ph> mit <ph>\\a</ph>"))
    assert read_pairs(path).pairs[0].translation == '<x id="2"/> mit <x id="1"/>'


def test_a_memory_of_both_directions_is_read_in_one():
    units = unit('srclang="en-US"', de="Haus", en_US="house"), unit(de="Haus", en_GB="house")
    past = read_pairs(tmx(*units, source="*all*"))
    assert (past.pairs, past.languages) == ([HOUSE, HOUSE], LanguagePair("en-US", "de"))


@pytest.mark.parametrize(
    ("first", "second", "agrees"),
    [
        ("de", "DE_de", True),
        ("ger", "de", True),
        ("zh-CN", "zh-Hans", True),
        ("", "fr", True),
        ("pt-BR", "pt_PT", False),
        ("zh-TW", "zh-Hans", False),
        ("sr", "sr@latin", False),
        ("de", "nl", False),
    ],
)
def test_which_target_languages_are_one(first, second, agrees):
    assert agree(LanguagePair("en-US", first), LanguagePair("en-GB", second)) == agrees


def test_a_folder_is_read_in_order_and_its_first_languages_hold():
    tmx(unit(en="house", de="Haus"), name="past/a.tmx")
    tmx(unit(de="Maus", en="mouse"), source="de", name="past/b/c.tmx")
    for name in ("past/d.tsv", "past/.hidden/e.tsv", "past/notes.txt"):
        write(name, "\ncat\tKatze\n")
    past = read_pairs(["past", "past/a.tmx"])
    assert [pair.source for pair in past.pairs] == ["house", "mouse", "cat"]
    assert past.place(2) == (Path("past/d.tsv"), 2)
    tmx(unit(en="house", fr="maison"), name="past/f.tmx")
    with pytest.raises(InputError, match="f.tmx: has no translations from en to de.*'en, fr'"):
        read_pairs("past")


def test_a_file_with_another_suffix_is_known_by_its_start():
    files = tmx(unit(en="house", de="Haus"), name="past.xml"), write("past.txt", "house\tHaus\n")
    assert read_pairs(files).pairs == [HOUSE, HOUSE]


PO = """msgid ""
msgstr "Language: de\\n"

msgctxt "noun"
msgid "house"
msgstr "Haus"

#, fuzzy
msgid "cat"
msgstr "Hund"

msgid "dog"
msgstr ""
"""


def test_a_catalogue_gives_its_approved_entries_and_its_language(caplog):
    past = read_pairs(write("de.po", PO))
    assert (past.pairs, past.languages) == ([Pair("house", "Haus", "noun")], LanguagePair("", "de"))
    assert "to de. Left out: 1 not approved, 1 without a source or a translation." in caplog.text
    with pytest.raises(InputError, match="de.po: has no translations to fr, but only 'to de'"):
        read_pairs("de.po", LanguagePair(target="fr"))


BROKEN = {
    "past.tmx:3: this is not valid XML .mismatched": lambda: tmx("\n", unit(en="<b>", de="b")),
    "past.tmx:1: this is not valid XML .no element": lambda: write("past.tmx", ""),
    "past.tmx:1: this is not TMX": lambda: write("past.tmx", "<xliff/>"),
    "past.tmx:1: this declares an entity": lambda: tmx(start='<!DOCTYPE tmx [<!ENTITY a "b">]>'),
    "past.tmx:2: the entity &a; is unknown": lambda: tmx(
        unit(en="&a;", de="b"), start='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    ),
    "past.tmx:1: its encoding": lambda: tmx(start='<?xml version="1.0" encoding="odd"?>'),
    "past.tmx:2: this is nested deeper": lambda: tmx(unit(en="<hi>" * 300, de="b")),
    "past.tmx:2: a text is longer": lambda: tmx(unit(en="a" * 100_001, de="b")),
    "an entry is larger": lambda: tmx(f'<tu a="{"a" * 21_000_000}'),
    "past.tmx:2: a <tuv> names no language": lambda: tmx("<tu><tuv/></tu>"),
    "more than two languages, 'en, de, fr'": lambda: tmx(unit(en="a", de="b", fr="c")),
    "more than two.*--languages": lambda: tmx(unit(en="a", de="b"), unit(en="a", fr="c")),
    "past.tmx.gz: the gzip data": lambda: write("past.tmx.gz", "plain"),
    "past.csv:2: this row has 3 cells": lambda: write("past.csv", "a,b\nc, d,e\n"),
    "past.csv:2: this is no row": lambda: write("past.csv", 'a,b\n"c,d\ne,f\n'),
    "past.tsv: has only one column": lambda: write("past.tsv", "a, b\nc\n"),
    "absent.po: no such file": lambda: "absent.po",
    "holds no past translations": lambda: ".",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_refused(message):
    with pytest.raises(InputError, match=message):
        read_pairs(BROKEN[message]())


def test_a_memory_is_streamed(monkeypatch):
    monkeypatch.setattr(xml_records, "_CHUNK_BYTES", 10_000)
    path = tmx(*[unit(props=f"<note>{'a' * 2000}</note>", en="house", de="Haus")] * 2000)
    read_pairs(tmx(unit(en="house", de="Haus"), name="first.tmx"))  # It loads the tables.
    tracemalloc.start()
    try:
        assert len(read_pairs(path).pairs) == 2000
        assert tracemalloc.get_traced_memory()[1] < Path(path).stat().st_size / 5
    finally:
        tracemalloc.stop()
