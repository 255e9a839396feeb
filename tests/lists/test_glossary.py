"""A glossary's columns are read by their meaning. The tables are model-written."""

import csv
import io
import json
import random

import pytest

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, read_lists
from fairseq_ext.faults.demerits import Demerits
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.nbest import FORBIDDEN_TERMS, REQUIRED_TERMS
from tests.lists.test_cleaning import write

ALLOWED = {"file": ["Datei"]}, {}
BOTH = {"file": ["Datei"]}, {"file": ["Akte"]}
RANKED = {"file": ["Datei", "Dokument"]}, {"file": ["Akte"]}
KEPT = {"file": ["Datei"], "Acme": ["Acme"]}, {}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def terms(content, source='Open the file in Acme with the "Save" button.'):
    extra = Glossary.of(write("terms", content)).attach(NBestList(0, [], source), 0).extra
    return extra[REQUIRED_TERMS], extra.get(FORBIDDEN_TERMS, {})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"file","Datei","EN","DE"', ALLOWED),
        ("file\tDatei\ten\tde-DE\nit\tes\ten\tde-DE", ALLOWED),
        ("source,target,source_lang,target_lang\nfile,Datei,en,de", ALLOWED),
        ("file,Datei,noun\nrun,starten,verb", ALLOWED),
        ("source,Quelle\nfile,Datei", ALLOWED),
        ("en-US,de_DE,pos,description\nfile,Datei,noun,Akte", ALLOWED),
        ("eng_Latn,deu_Latn,fra_Latn\nfile,Datei,", ALLOWED),
        ("Englisch;Deutsch;Quelle;Kommentar\nfile;Datei;Duden;Akte", ALLOWED),
        ("Source Term,Translation,Definition,Product\nfile,Datei,Akte,Office", ALLOWED),
        ("Exported,today\nTerm,Translation,Source\nfile,Datei,Duden\nAcme,n/a,", ALLOWED),
        (",US English,German term\n0,file,Datei\n1,disk,Platte", ALLOWED),
        ("English,Synonyms,German\nrecord,file|log,Datei", ALLOWED),
        ("source,fr,target,Approved\nfile,fichier,Datei,yes\nfile,acte,Akte,no", ALLOWED),
        ("en,de,Case sensitive\nfile,Datei,no\nACME,Gipfel,yes", ALLOWED),
        ("English (US),German (Germany),Do not use\nfile,Datei,Akte", BOTH),
        ("Forbidden terms,Source (EN),Target (DE)\nAkte,file,Datei", BOTH),
        ("Term,Preferred,Deprecated\nfile,Datei,Akte\nTerm,Preferred,Deprecated", BOTH),
        ("file,Akte,forbidden\nfile,Datei,approved", BOTH),
        ("file\tDatei | Akte (deprecated)", BOTH),
        ("en,de,Verdict\nfile,Datei,ok\nfile,Akte,deprecatedTerm-admn-sts", BOTH),
        ("source,target,flags\nfile,Datei,terminology\nfile,Akte,forbidden", BOTH),
        ("source,target,note\nfile,Datei,never Akte\nfile,Akte,Do not use", BOTH),
        ('Term,Do not use\nfile,"Akte, Mappe"', ({}, {"file": ["Akte", "Mappe"]})),
        ("en,de,Alternative,Avoid\nfile,Datei,Dokument,Akte", RANKED),
        (
            "Term,Translation,Status\nfile,Dokument,admitted\nfile,Akte,Not recommended\n"
            "file,Datei,preferred",
            RANKED,
        ),
        (  # Crowdin
            "Term [en],Status [en],Part of Speech [en],Term [de],Status [de],Concept Definition\n"
            "file,OBSOLETE,noun,Datei,PREFERRED,x\nfile,,noun,Akte,NOT_RECOMMENDED,y",
            BOTH,
        ),
        (  # The same with a third language, and renamed as the refusal asks.
            "source,Status [en],target,Status [de],Term [fr],Status [fr]\n"
            "file,,Datei,,acte,OBSOLETE\nfile,,Akte,OBSOLETE,fichier,",
            BOTH,
        ),
        (  # Phrase
            "CID,en,forbidden,preferred,de,forbidden,preferred,de,forbidden,preferred\n"
            "a1,file,true,false,Dokument,false,false,Akte,true,false\n"
            "a2,file,false,true,Datei,false,true,,,",
            RANKED,
        ),
        (  # memoQ
            "Entry_ID,English_Def,English_United_States,Term_Info,German,Term_Info,German,Term_Info"
            "\n0,x,file,CasePermissive;HalfPrefix,Akt|e,CasePermissive;NonTerm,Datei*,HalfPrefix",
            BOTH,
        ),
        (  # Lokalise
            "term;description;casesensitive;translatable;forbidden;tags;en;de;de_description\n"
            "file;x;no;yes;no;ui;file;Datei;Akte\nAcme;y;yes;no;no;;;;",
            KEPT,
        ),
        (  # Weblate
            "location,source,target,id,fuzzy,context,translator_comments,developer_comments\n"
            ",file,Datei,,False,ui,Akte,",
            ALLOWED,
        ),
        ("en,de,DNT\nfile,Datei,\nAcme,,x", KEPT),
        ("file,Datei\nAcme,Do not translate", KEPT),
        ('"Save" button\t"Sichern"-Knopf', ({'"Save" button': ['"Sichern"-Knopf']}, {})),
        ('"""Save"" button"\t"a\nb"', ({'"Save" button': ["a", "b"]}, {})),
        (json.dumps({"terms": {"file": {"allowed": "Datei", "forbidden": ["Akte"]}}}), BOTH),
    ],
)
def test_a_column_is_read_by_its_meaning(content, expected):
    assert terms(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,Datei,Akte", "what column 3 means.*Akte.*`forbidden`"),
        ("en,de,Lieber nicht\nfile,Datei,Akte", "Lieber nicht"),
        ("en,de,Taboo\nfile,Akte,1", "Taboo"),
        ("en,de\nfile,Datei,Akte", "column 3"),
        ("en,de,fr\nfile,Datei,fichier", "more than two languages.*fr"),
        ("Source,Target (de),Target (fr)\nfile,Datei,fichier", "more than two languages.*fr"),
        ("source,target,Synonyms (en)\nfile,Datei,record", "Synonyms"),
        ("term,de,fr\nfile,Datei,fichier", "more than two languages.*fr"),
        ("file,Datei,EN,DE\nfile,fichier,EN,FR", "column 4 names several languages"),
        ("en,de,Status\nfile,Datei,ok\nfile,Akte,dubious", "terms:3: .*Status.*dubious"),
        ("en,de,Forbidden\nfile,Akte,yes\ndisk,Platte,Scheibe", "Forbidden.*Scheibe"),
        ("Term,Definition\nfile,A store of data", "no column of translations"),
        ("Word,Do not use\nfile,Akte", "Word"),
        ("Preferred,Forbidden\nDatei,Akte", "no column of source terms"),
        ("Source,Term,Translation\nDuden,file,Datei", "both .*Source.*Term"),
        ("en,de,Status\nfile,Datei,ok\n,Akte,forbidden", "terms:3: expected a term"),
        ('{"terms": {"file": {"banned": "Akte"}}}', "terms:1: .*banned"),
    ],
)
def test_a_column_without_a_sure_meaning_is_refused(content, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        terms(content)


def test_a_term_that_is_not_translated_yet_is_counted(caplog):
    assert terms("en,de\nAcme,\nfile,Datei\nbutton,-") == ALLOWED
    assert "terms:2: there is no translation to use in 2 rows" in caplog.text


def test_the_order_of_the_columns_and_the_delimiter_do_not_matter():
    rng = random.Random(0)
    titles = {
        "file": ["Source term", "src", "SOURCE_TEXT"],
        "Datei": ["Target", "Translation", "Preferred translation"],
        "Akte": ["Do not use", "Forbidden", "deprecatedTerms"],
        '"Mappe", a; b': ["Definition", "Notes", "Context", "Example"],
        "approved": ["Status", "State"],
    }
    for _ in range(60):
        cells, text = rng.sample(list(titles), len(titles)), io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        writer = csv.writer(text, delimiter=rng.choice("\t,;"), quoting=quoting)
        writer.writerows([[rng.choice(titles[cell]) for cell in cells], cells])
        assert terms(text.getvalue()) == BOTH


def test_a_forbidden_translation_counts_like_a_missed_term():
    glossary = Glossary.of(
        {
            "file": {"allowed": "Datei", "forbidden": "Akte"},
            "recycle bin": {"allowed": "Papierkorb", "forbidden": "Korb"},
            "now": {"forbidden": ["sofort"]},
        }
    )
    expected = {
        "Leg die Datei jetzt in den Papierkorb.": (0, [], False),
        "Leg das Ding jetzt in den Papierkorb.": (1, ["file"], False),
        "Leg die Akten jetzt in den Papierkorb.": (2, ["file"], True),
        "Leg die Datei sofort in den Papierkorb.": (1, ["now"], True),
        "Leg die Datei in den Korb, den Papierkorb.": (1, ["recycle bin"], True),
    }
    hypotheses = [*map(Hypothesis, expected), Hypothesis("")]
    nbest = NBestList(0, hypotheses, "Put the file in the recycle bin now.")
    demerits = Demerits(glossary.attach(nbest, 0))
    assert [
        (demerits.of(i), demerits.missed_terms(i), "forbidden_term" in demerits.faults(i))
        for i in range(len(expected))
    ] == list(expected.values())
    assert demerits.of(len(expected)) > 5


def test_a_forbidden_translation_loses_and_stays_out_of_the_output(cli):
    write("n", {"source": "Open the file.", "hypotheses": ["Öffne die Akte.", "Öffne es."]})
    write("terms", "Term,Do not use", "file,Akte")
    pick = json.loads(cli("rerank --nbest n --glossary terms --to jsonl").stdout)
    assert pick["text"] == "Öffne es." and FORBIDDEN_TERMS not in pick
    other = Reranker(
        glossary={"open": "öffnen"}
    )  # It replaces the one that the list was read with.
    assert [index for _, index in other.pick(read_lists("n", glossary="terms"))] == [0]
