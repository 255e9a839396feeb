"""`translate` and `rerank` on catalogues, and their page. The texts are model-written."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from lxml import etree, html

from fairseq_ext import Hypothesis, NBestList, Reranker, Weights
from fairseq_ext.api.judging import start_survey
from fairseq_ext.evaluation.delivering import deliver
from fairseq_ext.evaluation.report import render
from fairseq_ext.evaluation.watching import Watch
from fairseq_ext.lists.catalogues.job import open_job
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.nbest import MATCHES
from fairseq_ext.routes.proposer import Proposer
from fairseq_ext.routes.table import ROUTES, Route
from fairseq_ext.text.memory.pairs import Match
from fairseq_ext.weights import FittedRoute
from tests.catalogues.support import HEADER, babel_messages, msgfmt_errors, needs_msgfmt
from tests.catalogues.test_xliff import document

NEXT = (
    HEADER
    + r"""msgid "Done"
msgstr "Fertig"

#, fuzzy
msgid "Draft"
msgstr "Entwurf"

msgctxt "<menu>"
msgid "Open the file\n"
msgstr ""

#: wait.c:3
#, c-format
msgid "Wait 15 minutes for %s"
msgstr ""

#, python-format
msgid "Turn it to 50% so"
msgstr ""
"""
)
PROPOSALS = {
    "Open the file": ["Öffne die Akte"],
    "Wait 15 minutes for %s": ["Warte 50 Minuten auf %s"],
    "Turn it to 50% so": ["Stelle es auf 50% ein", "Stelle es auf 50% so"],
    "Set it to 50% so": ["Stelle es auf 50% ein"],
    'Press <x id="1"/> now': ['Drücke jetzt <x id="1"/>'],
}


class Phrases(Proposer):
    kind = "phrases"

    def load(self, options, sample):
        return lambda lists: enumerate(
            [Hypothesis(text) for text in PROPOSALS.get(nbest.source, [])] for nbest in lists
        )


@pytest.fixture
def cli(cli, monkeypatch):
    monkeypatch.setitem(ROUTES, "phrases", Route((Phrases,), False, ""))
    routes = {"phrases": FittedRoute([Phrases("phrases")], False, Weights({}))}
    Weights({}, routes=routes, languages=LanguagePair("en", "de")).save("weights.json")
    Path("next.po").write_text(NEXT)
    return cli


TRANSLATE = "translate --weights weights.json --source"


def articles(page):
    return [" ".join(" ".join(a.itertext()).split()) for a in html.fromstring(page).iter("article")]


@needs_msgfmt
def test_translate_fills_a_po_file_and_says_what_to_check(cli):
    Path("terms").write_text("file\tDatei\n")
    said = cli(f"{TRANSLATE} next.po --output de.po --html review.html --glossary terms").stderr
    assert "Filled 3 strings" in said and "Kept 1 translation" in said
    assert not msgfmt_errors(data := Path("de.po").read_bytes())
    messages = babel_messages(data)
    assert [(each.string, each.fuzzy) for each in messages] == [
        ("Fertig", False),
        ("Entwurf", True),
        ("Öffne die Akte\n", True),
        ("Warte 50 Minuten auf %s", True),
        ("Stelle es auf 50% so", True),  # The better one has another directive.
    ]
    start = "fairseq-ext: Machine translation."
    assert [each.user_comments for each in messages[2:]] == [
        [f'{start} Check: "file" should be "Datei".'],
        [f'{start} Check: a changed number (lacks "15" and adds "50").'],
        [start],
    ]
    page = Path("review.html").read_text("utf-8")
    first, second, third = articles(page)
    key = "of de.po Key or place in the code:"
    assert first.startswith(f'Line {messages[2].lineno} {key} <menu> "file" should be "Datei"')
    assert second.startswith(f"Line {messages[3].lineno} {key} wait.c:3 A changed number")
    assert "50% so" in third and "Nobody has read" in page and "<menu>" not in page
    assert all("3 strings await a review. Begin with the 2 that" in each for each in (page, said))
    assert "plural form" not in said
    assert cli(f"{TRANSLATE} de.po").stdout == data.decode()


@needs_msgfmt
def test_a_string_stays_empty_if_the_file_could_not_hold_its_translation(cli):
    Path("next.po").write_text(NEXT.replace("Turn", "Set").replace("Open", "Shut"))
    result = cli(f"{TRANSLATE} next.po --html review.html")
    assert "2 strings stay empty (lines 16, 27)" in result.stderr
    assert not msgfmt_errors(result.stdout.encode())
    assert 'of the source. The best was: "Stelle es auf 50% ein".' in result.stdout
    shown = articles(Path("review.html").read_text("utf-8"))
    assert ["Left empty, since" in each for each in shown] == [True, True, False]


def test_translate_fills_xliff_or_writes_json_with_keys_and_contexts(cli):
    Path("app.xlf").write_text(document('Press <x id="1" ctype="image"/> now'))
    root = etree.fromstring(cli(f"{TRANSLATE} app.xlf").stdout)
    assert root[0].get("target-language") == "de"
    target = root.find(".//{*}target")
    assert (target.text, target[0].get("ctype")) == ("Drücke jetzt ", "image")
    records = map(json.loads, cli(f"{TRANSLATE} next.po --to jsonl").stdout.splitlines())
    names = [(each["key"], each["context"]) for each in records]
    assert names == [("<menu>", "<menu>"), ("wait.c:3", ""), ("", "")]


def write_copy(name, *translations):
    text = NEXT
    for translation in translations:
        text = text.replace('msgstr ""\n\n', f'msgstr "{translation}"\n\n', 1)
    Path(name).write_text(text, "utf-8")


@pytest.mark.parametrize("source", ["", "--source next.po"])
def test_rerank_picks_from_the_engines_copies(cli, source):
    write_copy("a.po", "Öffne die Akte\\n", "Warte 15 Minuten auf %s")
    write_copy("b.po", "Öffne die Datei\\n", "Warte 15 Minuten auf %d")
    Path("terms").write_text("file\tDatei\n")
    result = cli(f"rerank --systems a.po b.po {source} --glossary terms")
    messages = babel_messages(result.stdout.encode())
    assert result.stdout.startswith(NEXT[: NEXT.index("msgctxt")])
    assert [(each.string, each.fuzzy, *each.user_comments) for each in messages[2:]] == [
        ("Öffne die Datei\n", True, "fairseq-ext: Machine translation by b."),
        ("Warte 15 Minuten auf %s", True, "fairseq-ext: Machine translation by a."),
        ("", False, "fairseq-ext: Left empty, since there is no translation."),
    ]


@pytest.mark.parametrize(
    "command, message",
    [
        (
            f"{TRANSLATE} fr.po",
            "fr.po: this is to be translated into fr, but the weights are into de",
        ),
        ("rerank --systems next.po fr.po", "fr.po: this is to be translated into fr"),
        ("rerank --systems next.po short.po", "short.po: lacks the string 'Done' of next.po:7"),
        ("rerank --systems next.po test.ref", "test.ref: this is not in the format of next.po"),
        ("rerank --nbest test.nbest --source next.po", "--nbest is not for a catalogue"),
        (f"{TRANSLATE} broken.po", "broken.po:26: expected a comment"),
        (f"{TRANSLATE} absent.po", "absent.po: cannot be read"),
        (f"{TRANSLATE} app.xlf", "de.po: this is not in the format of app.xlf"),
        (f"{TRANSLATE} test.src", "de.po: only a catalogue can be written as one"),
        (f"{TRANSLATE} next.po --to text", "--to text writes no catalogue"),
        (f"{TRANSLATE} next.po --top 2", "--top is not for a catalogue"),
    ],
)
def test_a_mistake_leaves_no_output(cli, command, message):
    Path("fr.po").write_text(NEXT.replace("Language: de", "Language: fr"))
    Path("short.po").write_text(HEADER)
    Path("broken.po").write_text(f"{NEXT}msgid Open\n")
    assert message in cli(f"{command} --output de.po --html review.html", status=1).stderr
    assert not Path("de.po").exists() and not Path("review.html").exists()


def test_another_region_gets_a_warning(cli):
    replace(Weights.load("weights.json"), languages=LanguagePair("", "de-DE")).save("weights.json")
    Path("next.po").write_text(NEXT.replace("Language: de", "Language: de_CH"))
    assert "into de_CH, but the weights are into de-DE" in cli(f"{TRANSLATE} next.po").stderr


def test_the_page_is_ordered_by_risk_and_shows_the_memorys_part(cli):
    job = open_job("next.po", [], LanguagePair())
    picks = [
        (Hypothesis("Öffne die Datei", extra={"approved": True}), 0.1, []),
        (Hypothesis("Warte 15 Minuten auf %s"), 0.3, [Match("Wait <b> for %s", "Auf %s", 0.6)]),
        (Hypothesis("Dreh es auf 50% so"), 0.2, [Match("Far off", "Weit weg", 0.4)]),
    ]
    rankings = []
    for nbest, (pick, risk, matches) in zip(job.lists, picks, strict=True):
        extra = nbest.extra | {MATCHES: list(map(asdict, matches))}
        [ranking] = Reranker().rank([replace(nbest, hypotheses=[pick], extra=extra)])
        rankings.append(replace(ranking, risk_of=lambda _, risk=risk: risk))
    survey = start_survey(shows_every_pick=True)
    data = deliver(job, rankings, Watch(None, survey, False)).data
    assert b"From the memory, risk 0.10." in data and b"Machine translation, risk 0.30." in data
    first, second, third = articles(page := render("survey.html", {"survey": survey}))
    assert "risk 0.30" in first and "Match, 60%" in first and "Approved as Auf %s" in first
    assert "<del>&lt;b&gt;</del>" in page and "<ins>15 minutes</ins>" in page
    assert "risk 0.20" in second and "Weit weg" not in page
    assert "from the memory, risk 0.10" in third


@pytest.mark.parametrize(
    "source, text, reason",
    [
        ("Press <b>{key}</b>", "Drücke <b>{Taste}</b>", '(lacks "{key}" and adds "{Taste}")'),
        ("Use <gui>this</gui>", "Nimm <gui>das", '(lacks "</gui>")'),
        ("_Open", "Öffnen", '(lacks "_O")'),
        ("Use <b>this</b>", "Nimm </b>das<b>", "(the marks are out of order"),
        ("It costs 1,250 euros", "Es kostet viele Euro", '(lacks "1,250")'),
        ("Save the file", "Sichere die Akte", '"file" must not be "Akte"'),
    ],
)
def test_the_reason_names_what_is_wrong(source, text, reason):
    reranker, survey = Reranker(glossary={"file": {"forbidden": "Akte"}}), start_survey()
    survey.add(*reranker.rank([NBestList(0, [Hypothesis(text)], source)]), 1)
    assert reason in survey.reviews[0].reasons


def test_a_strings_context_chooses_among_the_memorys_translations(cli):
    write_copy("a.po", "Öffne die Akte\\n")
    Path("past.po").write_text(
        f'{HEADER}msgid "Open the file\\n"\nmsgstr "Datei auf\\n"\n\n'
        'msgctxt "<menu>"\nmsgid "Open the file\\n"\nmsgstr "Datei laden\\n"\n'
    )
    result = cli("rerank --systems a.po --source next.po --memory past.po --html review.html")
    message = babel_messages(result.stdout.encode())[2]
    assert message.string == "Datei laden\n"
    assert message.user_comments == ["fairseq-ext: From the memory."]
    assert "from the memory" in Path("review.html").read_text("utf-8")


def test_plural_forms_are_said_to_count_as_strings(cli, monkeypatch):
    monkeypatch.setitem(PROPOSALS, "A file", ["Eine Datei"])
    monkeypatch.setitem(PROPOSALS, "Some files", ["Einige Dateien"])
    entry = 'msgid "A file"\nmsgid_plural "Some files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    Path("next.po").write_text(HEADER + entry)
    said = cli(f"{TRANSLATE} next.po").stderr
    assert "Filled 2 strings" in said and "in 1 entry, since each plural form counts" in said
