"""Glossaries in TBX, which must give what the same terms give as a mapping."""

import random
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import pytest

from fairseq_ext import InputError, NBestList, read_lists
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.nbest import FORBIDDEN_TERMS, REQUIRED_TERMS

STATUSES = {
    "allowed": ["", "preferredTerm-admn-sts", "preferred", "legalTerm-admn-sts"],
    "forbidden": ["deprecatedTerm-admn-sts", "supersededTerm-admn-sts", "forbidden"],
}
ENTRY = """<termEntry><langSet xml:lang="de">
<tig><term>Akte</term><termNote type="forbidden">true</termNote></tig>
<tig><term>Dokument</term><termNote type="administrativeStatus">{}</termNote></tig>
<ntig><termGrp><term>Datei</term></termGrp></ntig></langSet>
<langSet xml:lang="en"><tig><term>file</term></tig></langSet>{}</termEntry>"""
FRENCH = '<langSet xml:lang="fr"><tig><term>fichier</term></tig></langSet>'


def tbx(*entries):
    return f'<martif xml:lang="en"><text><body>\n{"".join(entries)}</body></text></martif>'


def terms(glossary, source):
    return glossary.attach(NBestList(0, [], source), 0).extra


def add_term(parent, version, text, status=""):
    group = SubElement(parent, "termSec" if version == 3 else "tig")
    SubElement(group, "term").text = text
    if status and version == 3:
        SubElement(group, "{urn:min}administrativeStatus").text = status
    elif status:
        SubElement(group, "termNote", type="administrativeStatus").text = status


@pytest.mark.parametrize("seed", range(20))
def test_a_random_term_base_equals_its_mapping(seed, tmp_path):
    generator, version = random.Random(seed), 2 + seed % 2
    names = {2: "martif termEntry langSet", 3: "tbx conceptEntry langSec"}[version].split()
    root, expected = ElementTree.Element(names[0], {"xml:lang": "fr"}), {}
    body = SubElement(SubElement(root, "text"), "body")
    for word in generator.sample(["file", "bin", "R&D", "save as", "café", "window"], 4):
        entry = SubElement(body, names[1])
        codes = generator.sample(["en-US", "de", "fr"], 3)
        sides = {code: SubElement(entry, names[2], {"xml:lang": code}) for code in codes}
        add_term(sides["en-US"], version, word)
        add_term(sides["fr"], version, "mot")
        for text in generator.sample(["Datei", "F&E", "größer <als>", "Akte"], 3):
            kind = generator.choice(list(STATUSES))
            add_term(sides["de"], version, text, generator.choice(STATUSES[kind]))
            expected.setdefault(word, {}).setdefault(kind, []).append(text)
    path = tmp_path / "terms.tbx"
    ElementTree.ElementTree(root).write(path, generator.choice(["utf-8", "utf-16"]))
    source = ", ".join(expected)
    found = terms(Glossary.of(path, LanguagePair("en", "de-DE")), source)
    assert found == terms(Glossary.of(expected), source) and found[FORBIDDEN_TERMS]


def test_the_root_names_the_source_and_what_is_left_out_is_counted(tmp_path, caplog):
    path = tmp_path / "terms.tbx"
    path.write_text(tbx(ENTRY.format("admittedTerm-admn-sts", ""), "<termEntry/>"))
    (tmp_path / "source").write_text("Open the file.\n")
    [nbest] = read_lists([tmp_path / "source"], tmp_path / "source", glossary=path)
    assert nbest.extra[REQUIRED_TERMS] == {"file": ["Datei", "Dokument"]}
    assert nbest.extra[FORBIDDEN_TERMS] == {"file": ["Akte"]}
    assert "terms.tbx:6: one of the two languages is missing in 1 entry" in caplog.text
    turned = Glossary.of(path, LanguagePair(target="en"))
    assert terms(turned, "Die Akte") == {REQUIRED_TERMS: {"Akte": ["file"]}}
    with pytest.raises(InputError, match="has no translations to fr"):
        Glossary.of(path, LanguagePair(target="fr"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tbx", tbx(ENTRY.format("", FRENCH)), "a.tbx: has more than two languages"),
        ("a.tbx", tbx(ENTRY.format("odd", "")), "a.tbx:2: a term has the unknown status 'odd'"),
        ("a.tbx", tbx(ENTRY.format("", "<b>")), "a.tbx:6: this is not valid XML"),
        ("a.tbx", tbx("<termEntry><langSet/></termEntry>"), "a.tbx:2: a <langSet> names no"),
        ("a.tbx", tbx(), "a.tbx: holds no terms"),
        ("a.tbx", "<tmx/>", "a.tbx:1: this is not TBX"),
        ("a.xml", tbx(), "a.xml: this file is in the TBX format.*ends in .tbx"),
    ],
    ids=range(7),
)
def test_a_broken_term_base_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Glossary.of(tmp_path / name)
