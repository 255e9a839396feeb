"""`fit` on translators' own files, and the validation split that it draws."""

import json
import logging
import random
from pathlib import Path

import pytest

from fairseq_ext import InputError, NBestList, Weights, fit
from fairseq_ext.fitting.data import Data, SideFiles
from fairseq_ext.fitting.screening.drawing import draw_lines
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.nbest import CONTEXT, REQUIRED_TERMS
from fairseq_ext.routes.table import ROUTES, Route
from fairseq_ext.tuning import side_effects
from tests.fit.test_screening import PAIRS, slipped, swapped
from tests.fit.test_table import Capitals, Phrasebook, write_text
from tests.lists.test_past import tmx, unit, write
from tests.lists.test_term_bases import ENTRY, FRENCH, tbx


class Notebook(Phrasebook):
    """It keeps all that it is given."""

    def learn(self, pairs, draft):
        super().learn(pairs, draft)
        rows = [[pair.source, *pair.references, *pair.extra.values()] for pair in pairs]
        (draft / "rows.json").write_text(json.dumps(rows))


@pytest.fixture(autouse=True)
def with_toy_proposers(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ROUTES, "toys", Route((Notebook, Capitals), True, ""))
    caplog.set_level(logging.INFO, "fairseq_ext")


def learned():
    return [tuple(row) for row in json.loads(Path("out/models/phrasebook/rows.json").read_text())]


def drawn_lists():
    return list(map(json.loads, Path("out/work/clean/valid.jsonl").read_text().splitlines()))


def drawn():
    return [(each["source"], *each["references"]) for each in drawn_lists()]


def memory(name, pairs, **others):
    return tmx(*(unit(en=pair[0], de=pair[1], **others) for pair in pairs), name=name)


def test_a_catalogue_is_enough_and_a_second_run_reuses_every_step(caplog):
    rows = [(f"{s}\nGo on.", f"{t}\nWeiter.", f"c{i}") for i, (s, t, _) in enumerate(PAIRS[:50])]
    entries = (
        "msgctxt {2}\nmsgid {0}\nmsgstr {1}\n\n".format(
            *(json.dumps(text, ensure_ascii=False) for text in row)
        )
        for row in rows
    )
    text = 'msgid ""\nmsgstr "Language: de\\n"\n\n' + "".join(entries)
    assert fit(write("past.po", text), "out").weights.languages == LanguagePair("", "de")
    valid = [(each["source"], *each["references"], each[CONTEXT]) for each in drawn_lists()]
    assert len(valid) == 10 and sorted(learned() + valid) == sorted(rows)
    caplog.clear()
    fit(write("past.po", f"# A new comment.\n{text}"), "out")
    assert "10 pairs are set aside as one, which leaves 40" in caplog.text
    assert "read 50 approved pairs" in caplog.text and "every step is reused" in caplog.text


def test_the_command_takes_several_files_and_the_languages(cli):
    memory("a.tmx", PAIRS[:30], fr="mot")
    write("b.tsv", "".join(f"{pair.source}\t{pair.reference}\n" for pair in PAIRS[30:50]))
    assert "--languages" in cli("fit a.tmx b.tsv out", status=1).stderr
    cli("fit a.tmx b.tsv out --languages en de")
    assert Weights.load("out").languages == LanguagePair("en", "de")
    assert sorted(learned() + drawn()) == sorted(pair[:2] for pair in PAIRS[:50])


def test_files_that_are_named_for_splits_are_those_splits(caplog):
    memory("data/train.tmx", PAIRS[35:80])
    memory("data/valid.tmx", PAIRS[:20])
    memory("data/test.tmx", [(f"{s}\nGo on.", f"{t}\nWeiter.") for s, t, _ in PAIRS[20:30]])
    write("data/test.tsv", "".join(f"{s}\t{t}\n" for s, t, _ in PAIRS[30:40]))
    memory("data/other.tmx", PAIRS[90:95])
    assert fit("data", "out").evaluation
    assert learned() == [pair[:2] for pair in PAIRS[40:80]]
    assert "5 for being in valid or test too (first on line 2 of data/train.tmx)" in caplog.text
    assert "data/other.tmx is not read" in caplog.text and "set aside" not in caplog.text


def test_flaws_are_named_by_the_users_files_and_none_is_drawn(caplog):
    memory("data/a.tmx", [*PAIRS[:30], *swapped(PAIRS[30:35]), *PAIRS[35:50]])
    memory("data/b.tmx", [*PAIRS[50:60], *swapped(PAIRS[60:65]), *PAIRS[65:80]])
    fit("data", "out")
    assert "data/a.tmx: on lines 32-36, 12-16 of data/b.tmx, source and reference" in caplog.text
    sound = [*PAIRS[:30], *PAIRS[35:60], *PAIRS[65:80]]
    assert sorted(learned() + drawn()) == sorted(pair[:2] for pair in sound)
    memory("data/valid.tmx", slipped(PAIRS[100:190], 10))
    with pytest.raises(InputError, match=r"valid.tmx:(9|1[012]): .* slipped 1 line up"):
        fit("data", "out")


def test_plain_lines_get_a_validation_split_with_the_terms_of_their_languages():
    pairs = [(f"{source} See the file.", reference) for source, reference, _ in PAIRS[:50]]
    write_text("train", *zip(*pairs, strict=True))
    glossary = write("terms.tbx", tbx(ENTRY.format("", FRENCH)))
    fit("data", "out", glossary=glossary, languages=("en", "fr"))
    assert sorted(learned() + drawn()) == sorted(pairs)
    scored = next(Path("out").glob("valid*.jsonl")).read_text().splitlines()
    assert json.loads(scored[0])[REQUIRED_TERMS] == {"file": ["fichier"]}


def test_a_table_beside_plain_lines_is_no_split():
    write_text("valid", ["a"], ["b"])
    write("data/test.tsv", "system\tscore\n")
    memory("data/train.tmx", PAIRS[:3])
    data = Data([Path("data")], ReadingOptions(), SideFiles())
    data.check_patterns(["a file for one split"])
    assert data.languages == LanguagePair("en", "de") and not data.has_drawn_validation


@pytest.mark.parametrize(
    ("name", "pairs", "flags", "message"),
    [
        ("a.tmx", PAIRS[:5], {}, "a.tmx: has 5 distinct sources, too few"),
        ("a.tmx", [("house", "")], {}, "a.tmx: holds no approved translation"),
        ("test.tmx", PAIRS[:20], {}, "test.tmx: has no split to train or tune on"),
        ("a.tmx", PAIRS[:20], {"documents": "docs"}, "docs: belongs to the lines"),
        ("a.tmx", PAIRS[:20], {"languages": "de"}, "two codes"),
    ],
)
def test_what_cannot_be_fitted_is_refused(name, pairs, flags, message):
    with pytest.raises(InputError, match=message):
        fit(memory(name, pairs), "out", **flags)


def drawn_sources(sources, seed=1):
    lists = [NBestList(0, [], source, ["Text"]) for source in sources]
    return [sources[line] for line in draw_lines(lists, (), seed)]


@pytest.mark.parametrize(("count", "size"), [(10, 2), (1500, 200), (4000, 400), (12_000, 1000)])
def test_the_draw_has_a_sensible_size_and_is_stable(count, size):
    sources = [f"Sentence {number}" for number in range(count)]
    before = set(drawn_sources(sources))
    assert len(before) == size and before != set(drawn_sources(sources, seed=2))
    grown = random.Random(count).sample([*sources, "One", "Two", "Three"], count + 3)
    assert len(before - set(drawn_sources(grown))) <= 3


def test_all_pairs_of_a_source_are_on_one_side_and_a_stock_phrase_is_for_training():
    sources = [f"Sentence {number}" for number in range(50)]
    phrases = [f"Phrase {number}" for number in range(50)]
    found = drawn_sources([*sources, *map(str.upper, sources), *phrases * 6])
    assert found[20:] == list(map(str.upper, found[:20])) and len(found) == 40


@pytest.mark.parametrize("data", ["past/de.po", "past"])
def test_after_a_catalogue_the_next_command_fills_one(cli, data):
    quoted = ([json.dumps(text, ensure_ascii=False) for text in pair[:2]] for pair in PAIRS[:50])
    entries = "".join(f"msgid {source}\nmsgstr {target}\n\n" for source, target in quoted)
    Path("past").mkdir()
    write("past/de.po", f'msgid ""\nmsgstr "Language: de\\n"\n\n{entries}')
    said = cli(f"fit {data} out").stdout
    assert "on the validation split.\nThat split also chose the route." in said
    command = said.split("Translate with: fairseq-ext ")[1]
    write("FILE.po", 'msgid "Good day"\nmsgstr ""\n')
    cli(command)
    assert "GOOD DAY" in Path("FILLED.po").read_text() and Path("review.html").exists()


def test_a_doubt_about_reranking_does_not_open_the_result_as_a_warning(cli, monkeypatch):
    monkeypatch.setattr(side_effects, "warnings", lambda *_: [side_effects.MAY_BE_CHANCE, "Other."])
    result = cli("fit", memory("past.tmx", PAIRS[:50]), "out")
    assert "may be chance" not in result.stderr and "What reranking alone adds" in result.stdout
    assert "warning: This concerns only the reranking. Other." in result.stderr
