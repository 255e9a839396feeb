"""Terms are found in any case and inflection. The texts are model-written."""

import cProfile

import pytest

from fairseq_ext import NBestList, Reranker
from fairseq_ext.faults.terms import TermCheck
from fairseq_ext.text.stems import is_form_of
from fairseq_ext.text.terms import TermIndex, meets, term_spans, term_words


@pytest.mark.parametrize(
    ("term", "translation", "source", "text", "missed"),
    [
        ("query", "Abfrage", "Run the QUERIES again.", "Führe die Suchen noch einmal aus.", True),
        (
            "query",
            "Abfrage",
            "Run the queries again.",
            "Führe die ABFRAGEN noch einmal aus.",
            False,
        ),
        ("art", "Kunst", "Read the whole article.", "Lies den ganzen Artikel.", False),
        ("car", "Auto", "Take care of the card.", "Pass gut auf die Karte auf.", False),
        ("car", "Auto", "He parked the car.", "Der Autor hat den Wagen geparkt.", True),
        ("house", "Haus", "Both houses are old.", "Die beiden Häuser sind schon alt.", False),
        ("task list", "список задач", "Open the task list.", "Вернитесь к списку задач.", False),
        ("服务器", "server", "请重启服务器。", "Please restart the observer.", True),
        ("server", "服务器", "Restart the server.", "请重启服务器。", False),
        ("file", "Datei", "Open {file} now.", "Öffne jetzt {file}.", False),
        ("option", "opción", "Open the options.", "Abra las opciones de la cuenta.", False),
        ("save", "speichern", "It was saved.", "Das Dokument wurde gespeichert.", False),
        ("C++", "C++", "It is written in C++.", "Es ist in C geschrieben.", True),
    ],
)
def test_case_and_inflection_hide_no_match_and_a_longer_word_makes_none(
    term, translation, source, text, missed
):
    choice = Reranker(glossary={term: translation}).choose([text], source=source)
    assert choice.missed_terms == ([term] if missed else [])


@pytest.mark.parametrize(
    ("language", "base", "forms", "others"),
    [
        ("en", "contain", "contains contained containing", "container containers containment"),
        ("en", "map", "maps mapped mapping", "maple mapper"),
        ("en", "use", "uses used using", "user"),
        ("en", "provider", "providers", "providing provided"),
        ("en", "analysis", "analyses", "analyst"),
        ("en", "menu", "menus", "men"),
        ("en", "setting", "settings", "set sets"),
        ("de", "datei", "dateien", "daten datum dateiname"),
        ("de", "auswählen", "ausgewählt auswählt ausgewählte", "ausweis"),
        ("it", "comando", "comandi", "comandante"),
        ("pt", "versão", "versões", "versionamento"),
        ("pl", "program", "programu programów", "programista"),
        ("fi", "tiedosto", "tiedostossa tiedoston", "tiedote"),
        ("ru", "уровень", "уровня уровнями", "урок"),
        # Snowball has no stemmer for these.
        ("uk", "файл", "файлу файлів файлами", "файловий"),
        ("sk", "súbor", "súboru súborov súbormi", "súborový"),
        ("ko", "파일", "파일을 파일에서", "파일시스템"),
        (None, "datei", "dateien", "daten datum"),
    ],
)
def test_a_words_forms_are_told_from_its_relatives(language, base, forms, others):
    words = [*forms.split(), *others.split()]
    assert [word for word in words if is_form_of(word, base, language)] == forms.split()
    index = TermIndex()
    index.add([base])
    assert [word for word in words if list(index.find([word], language))] == forms.split()


def test_of_terms_that_overlap_the_earlier_and_then_the_longer_counts():
    index = TermIndex()
    for term in ("recycle", "recycle bin", "bin size", "size", "file", "files"):
        index.add(term_words(term))
    found = index.find(term_words("Recycle bins: sizes of files"), "en")
    assert list(found) == ["recycle bin", "size", "files"]


@pytest.mark.parametrize(
    ("language", "term", "compounds", "others"),
    [
        ("de", "Datei", "Dateiname Konfigurationsdateien Logdateipfad", "Datenbank Update"),
        ("de", "Speicher", "Speicherressourcen Arbeitsspeichers", "Speicherung speicherbar"),
        (None, "Space", "Space-Name Spacename Datenspace", "Spacer"),
        ("de", "Art", "Vertragsarten", "Karte Neustart Artikel Gegenwart Partner Tastatur"),
        ("de", "Tor", "Gartentor", "Monitor Direktor Torte Motoren Generator Tornado"),
        ("de", "Typ", "Dateityp Staffeltypen", "typisch Typografie"),
        ("de", "Port", "Netzwerkport Portnummer", "Export Transport Support Portal Portugal"),
        ("de", "Auto", "Autobahn Firmenauto", "Autorin automatisch Autorisierung Autoren"),
        ("de", "Ende", "Zeilenende", "folgende Legende Kalender verwenden"),
        ("de", "Stand", "Kontostand Standort", "Verstand Zustand Vorstand"),
        ("de", "Adresse", "Adressbuch Lieferadressen", "adressieren"),
        ("de", "Haus", "Krankenhäuser Haustür", "hausieren"),
        ("nl", "bestand", "bestandsnaam tekstbestanden", "bestaan"),
        ("sv", "fönster", "fönsterstorlek programfönster", "mönster"),
        ("fi", "tiedosto", "tiedostonimi asetustiedostossa", "tiedote"),
        ("en", "board", "", "keyboard boardroom"),
        (None, "монитор", "", "мониторинга"),
    ],
)
def test_a_translation_may_join_a_compound(language, term, compounds, others):
    words = [*compounds.split(), *others.split()]
    assert [word for word in words if meets(f"x {word}.", term, language)] == compounds.split()


@pytest.mark.parametrize(
    ("source", "translation", "met", "left_over"),
    [
        ("Download the load.", "Load", "Load Loads Datenload", "Download Downloads Downloadordner"),
        ("Downloading one load", "Load", "Load Datenload", "Download"),
        ("A space in two workspaces", "Space", "Space Spacename", "Workspace Workspaces"),
        ("Sort the list.", "Liste", "Liste Listen Preisliste", "list"),
        ("Restart all clients.", "Client", "Client Clients Mailclients Clientname", ""),
        ("Restart the client.", "Clients", "Client Clients", ""),
        ("Load the module.", "Modul", "Modul Module Modulname", ""),
    ],
)
def test_a_word_left_from_the_source_meets_no_term_that_it_only_resembles(
    source, translation, met, left_over
):
    words = [*met.split(), *left_over.split()]
    assert [word for word in words if meets(word, translation, "de", source)] == met.split()


def test_a_copied_word_neither_wins_by_a_term_nor_hides_that_it_is_missed():
    reranker, source = Reranker(glossary={"load": "Load"}), "Download the report on the load."
    copied = "Download den Bericht über die Last."
    right = "Laden Sie den Bericht über den Load herunter."
    assert reranker.choose([copied], source=source).missed_terms == ["load"]
    assert reranker.choose([copied, copied, right], source=source).text == right


def test_a_copied_word_is_no_forbidden_translation():
    terms = {"forbidden_terms": {"load": ["Load"]}}
    check = TermCheck(NBestList(0, [], source="The load of a download", extra=terms))
    assert check.misused("Die Last eines Downloads") == []
    assert check.misused("Der Load eines Downloads") == ["load"]


@pytest.mark.parametrize(
    ("text", "term", "language", "found"),
    [
        ("Größe: FILES, a profile, a file.", "file", "en", ["FILES", "file"]),
        ("Empty both Recycle  Bins!", "recycle bin", "en", ["Recycle  Bins"]),
        ("Set the settings.", "setting", "en", ["settings"]),
        ("Open one query.", "queries", "en", ["query"]),
        ("Ask IT about it in C++ or C.", "IT", "en", ["IT"]),
        ("Ask IT about it in C++ or C.", "c++", "en", ["C++"]),
        ("Der Dateiname der Dateien", "Datei", "de", ["Dateien"]),
        ("请重启服务器。", "服务器", "zh", ["服务器"]),
        ("ha ha ha", "ha ha", None, ["ha ha"]),
        ("Nothing.", "?", None, []),
    ],
)
def test_a_source_terms_spans_are_its_whole_words(text, term, language, found):
    assert [text[first:end] for first, end in term_spans(text, term, language)] == found


def test_the_work_on_chinese_terms_grows_with_the_text_and_not_with_its_square():
    def count_calls(size):
        terms = [f"的{chr(0x4E00 + 2 * n)}{chr(0x4E01 + 2 * n)}" for n in range(size)]
        asked = {f"term{n}": [term] for n, term in enumerate(terms)}
        banned = {f"term{n}": [term[1:]] for n, term in enumerate(terms)}
        nbest = NBestList(0, [], extra={"required_terms": asked, "forbidden_terms": banned})
        profile = cProfile.Profile()
        assert profile.runcall(TermCheck(nbest).missed, "".join(terms[1:])) == ["term0"]
        return sum(entry.callcount for entry in profile.getstats())

    count_calls(2)  # This loads what any call needs.
    assert count_calls(200) < 2.5 * count_calls(100)
