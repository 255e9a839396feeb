"""Tables of documents, scores and terms, as people save them."""

import pytest

from fairseq_ext import InputError, read_lists
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.score_files import read_numbers
from tests.lists.test_cleaning import write


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "news\td 1\nnews\td 1 \nchat\td2",
        "sep=;\nnews;d 1\nnews;d 1\nchat;d2",
        "news,d 1\nnews, d 1\nchat,d2",
        '"news";"d 1";;\n"news";"d 1";;\n"chat";"d2";;\n;;;',
        "My documents\nDocument,Domain,Words\nd 1,news,5\nd 1,news,7\nd2,chat,3",
    ],
)
def test_a_table_of_documents_reads_however_it_was_saved(content):
    lists = read_lists([write("a", "x", "y", "z")], documents=write("d", content))
    assert [(n.domain, n.document) for n in lists] == [("news", "d 1")] * 2 + [("chat", "d2")]


@pytest.mark.parametrize(
    "content",
    [
        "system,line,score\na,1,0.5\nb,1,-2\na,2,3",
        'Ratings\n\nScore;Rater;System;Line\n0,5;"x;y";a;1\n-2;;b;1\n;;;\n3;;a;2\n',
        "\tsystem\tline\tscore\tnote\n0\ta\t1.0\t0.5\tok\n1\tb\t1\t-2\n2\ta\t2\t3\n3\tb\t2\t",
        'system,line,score,note\na,1,0.5,"stray\nb,1,-2,\na,2,3,stray"',
        "a\t0.5\na\t3\nb\t-2\nb\tNone",
    ],
)
def test_a_table_of_scores_reads_however_it_was_saved(content):
    lists = list(read_lists([write("a", "v", "w"), write("b", "x", "y")]))
    assert read_numbers(write("t", content), lists).tolist()[:3] == [0.5, -2, 3]


def test_a_comma_in_some_documents_names_parts_no_cells():
    lists = read_lists([write("a", "x", "y")], documents=write("d", "Document", "a, b", "c"))
    assert [nbest.document for nbest in lists] == ["a, b", "c"]


def test_a_stray_quote_in_a_glossary_is_refused_at_its_line():
    path = write("terms", 'file,"Datei', 'Akte"', 'bin,"Tonne', "disk,Platte")
    with pytest.raises(InputError, match="terms:3: this is no row of a table"):
        Glossary.of(path)


def test_letter_case_and_unicode_form_split_no_domain_and_form_no_document():
    table = "Santé\tcafé\nSANTE\u0301\tcafe\u0301\nsanté\tCafé"
    lists = read_lists([write("a", "x", "y", "z")], documents=write("d", table))
    assert [(n.domain, n.document) for n in lists] == [("Santé", "café")] * 2 + [("Santé", "Café")]
