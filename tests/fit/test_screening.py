"""`fit` checks its parallel text. The sentences are the demo's, and the flaws are put in here."""

import json
import logging
import random
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext import InputError, fit
from fairseq_ext.fitting import trainings
from fairseq_ext.fitting.screening.languages import FOREIGN, SWAPPED, UNTRANSLATED, Languages
from fairseq_ext.fitting.screening.leaks import find_leaks, sentence_key
from fairseq_ext.fitting.screening.slips import UNRELATED, find_slips
from fairseq_ext.fitting.screening.stretches import Pair, find_stretches
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.routes.given import GivenLists
from fairseq_ext.routes.table import ROUTES, Route
from fairseq_ext.training.reranking.split import NBestSplit
from fairseq_ext.tuning.metrics.from_file import TARGET_COLUMN
from tests.fit.test_table import Phrasebook
from tests.support import ROOT, random_lists, write_split

DEMO = ROOT / "fairseq_ext/fitting/demo_data"
PAIRS = list(map(Pair, *((DEMO / f"train.{e}").read_text().splitlines() for e in ("src", "ref"))))
GERMAN = Languages("en", "de", ["de"])
THANKS = Pair("Thank you.", "Danke.")


def slipped(pairs, start, stop=None, shift=1):
    """The references from `start` on have moved up by `shift` lines."""
    references = [pair.reference for pair in pairs]
    part = references[start:stop]
    references[start:stop] = part[shift:] + part[:shift]
    return [Pair(pair.source, text) for pair, text in zip(pairs, references, strict=True)]


def swapped(pairs):
    return [Pair(pair.reference, pair.source) for pair in pairs]


def spans(stretches):
    return [(each.start, each.stop, each.flaw) for each in stretches]


def test_the_stretches_are_the_best_of_all_paths():
    def worth(path, evidence):
        changes = sum(a != b for a, b in zip((0, *path), path, strict=False))
        return sum(evidence[i, state - 1] for i, state in enumerate(path) if state) - 2 * changes

    for seed in range(20):
        evidence, path = np.random.default_rng(seed).normal(0, 3, (5, 2)), [0] * 5
        for each in find_stretches(PAIRS[:5], evidence, ["1", "2"], 2):
            path[each.start : each.stop] = [int(each.flaw)] * (each.stop - each.start)
        best = max(worth(other, evidence) for other in product(range(3), repeat=5))
        assert worth(path, evidence) == pytest.approx(best)


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS[:200],
        sorted(PAIRS)[:100],
        sorted(PAIRS, key=lambda pair: len(pair.source))[:100],
        PAIRS[:1],
        [],
        PAIRS[:20] + [Pair("OK", "OK")] * 80 + [Pair("", "")] * 9,
        PAIRS[:20] + [Pair(f"Ctrl+F{number}", f"Ctrl+F{number}") for number in range(13)],
        PAIRS[:20] + [Pair(pair.source, "") for pair in PAIRS[20:60]],
    ],
)
def test_sound_text_has_no_flaw(pairs):
    assert not find_slips(pairs) and not GERMAN.find_flaws(pairs)


@pytest.mark.parametrize("in_another_script", [False, True])
def test_a_slip_is_found_at_its_lines(in_another_script):
    letters = {code: 0x430 + code - ord("a") for code in range(ord("a"), ord("z") + 1)}
    text = PAIRS
    if in_another_script:
        text = [Pair(pair.source, pair.reference.lower().translate(letters)) for pair in PAIRS]
    for rng in map(random.Random, range(5)):
        pairs, start = rng.sample(text[400:], 150), rng.randrange(60)
        stop, shift = rng.choice([start + 70, 150]), rng.choice([1, 2, -1])
        [found] = find_slips(slipped(pairs, start, stop, shift), text[:400])
        assert abs(found.start - start) <= 4 and abs(found.stop - stop) <= 4
        assert (
            found.flaw.endswith("up" if shift > 0 else "down") and f" {abs(shift)} " in found.flaw
        )


def test_a_split_in_other_languages_does_not_mislead():
    assert not find_slips(PAIRS[:60], [Pair(pair.source, pair.reference[::-1]) for pair in PAIRS])


def test_shuffled_references_are_found():
    others = random.Random(0).sample(PAIRS[:100], 100)
    pairs = [Pair(a.source, b.reference) for a, b in zip(PAIRS, others, strict=False)]
    [found] = find_slips(pairs)
    assert found.flaw == UNRELATED and found.stop - found.start > 90


def test_wrong_languages_are_found_at_their_lines():
    pairs = PAIRS[:100]
    pairs[10:20], pairs[30:31] = swapped(pairs[10:20]), swapped(pairs[30:31])
    pairs[40:50] = [Pair(pair.source, pair.source) for pair in pairs[40:50]]
    french = "Le train pour Lyon partira de la voie {} avec quelques minutes de retard."
    pairs[70:80] = [Pair(pair.source, french.format(i)) for i, pair in enumerate(pairs[70:80])]
    expected = [(10, 20, SWAPPED), (30, 31, SWAPPED), (40, 50, UNTRANSLATED), (70, 80, FOREIGN)]
    assert spans(GERMAN.find_flaws(pairs)) == expected
    # Where the decoder wrote the references' language, that language is meant.
    meant = [pair._replace(translation=pair.reference) for pair in pairs[:25] + pairs[60:]]
    assert not GERMAN.find_flaws(meant)


def test_the_splits_vote_on_the_direction_and_the_first_breaks_a_tie():
    right, wrong = PAIRS[:20], swapped(PAIRS[20:40])
    assert Languages.of(right, wrong) == Languages.of(wrong, right, right) == GERMAN
    assert Languages.of([Pair(pair.source, pair.source) for pair in right]) is None


def test_a_leak_is_found_in_any_form_and_only_a_short_recurring_source_stays():
    long = Pair("The café in the last coach closes ten minutes before we arrive.", "Es schließt.")
    disguised = unicodedata.normalize("NFD", long.source.upper()).replace(".", "\u200b . ")
    once = Pair("Good night.", "Gute Nacht.")
    train = [THANKS, long, Pair(disguised, "Anders."), once, THANKS, *PAIRS[:5]]
    judged = {sentence_key(pair.source) for pair in (THANKS, long, once)}
    assert find_leaks(train, judged) == [1, 2, 3]
    assert find_leaks(2 * train, judged) == [1, 2, 3, 11, 12, 13]


@pytest.fixture
def write(tmp_path, monkeypatch, caplog):
    """Writes splits. Those that are judged have lists, and a phrasebook learns from `train`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ROUTES, "recalled", Route((Phrasebook, GivenLists), False, ""))
    caplog.set_level(logging.INFO, "fairseq_ext")
    Path("data").mkdir()

    def write_splits(**splits):
        for name, pairs in splits.items():
            Path(f"data/{name}.src").write_text("".join(f"{pair.source}\n" for pair in pairs))
            Path(f"data/{name}.ref").write_text("".join(f"{pair.reference}\n" for pair in pairs))
            if name != "train":
                texts = [text for pair in pairs for text in ("Der Zug kommt.", "Es regnet.")]
                rows = (f"{i // 2} ||| {text} ||| F= 0 ||| 0\n" for i, text in enumerate(texts))
                Path(f"data/{name}.nbest").write_text("".join(rows))

    write_splits(valid=PAIRS[:40], test=PAIRS[40:60], train=PAIRS[100:200])
    return write_splits


def test_training_gets_only_the_clean_pairs_and_every_run_says_so(write, caplog):
    sound = [*PAIRS[100:160], THANKS, THANKS]
    write(test=[*PAIRS[40:60], THANKS], train=[*PAIRS[35:45], *swapped(PAIRS[200:205]), *sound])
    for _ in range(2):
        caplog.clear()
        notes = fit("data", "out").evaluation.notes
        assert "left out 15 of 77 pairs: 10 for being in valid or test too" in caplog.text
        assert "data/train.ref: on lines 11-15, source and reference are swapped" in caplog.text
        assert "Training sees 1 of the 21 sentences of test" in notes[-1]
    assert "every step is reused" in caplog.text
    learned = json.loads(Path("out/models/phrasebook/pairs.json").read_text())
    assert learned == {pair.source.rpartition(" ")[0]: pair.reference for pair in sound}


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"valid": slipped(PAIRS[:90], 10)}, r"valid.ref:(8|9|10|11): .* slipped 1 line up"),
        ({"test": swapped(PAIRS[40:60])}, "test.ref:1: on lines 1-20, source and reference are"),
        ({"valid": swapped(PAIRS[:40])}, "valid.ref:1: .* swapped"),
        ({"train": swapped(PAIRS[100:160])}, "train.ref:1: .* spoils 60 of 60"),
        ({"train": PAIRS[20:60]}, "nothing is left to train on"),
    ],
)
def test_what_cannot_be_left_out_is_refused(write, splits, message):
    write(**splits)
    with pytest.raises(InputError, match=message):
        fit("data", "out")


def test_trusted_pairs_are_not_refused(write):
    write(valid=swapped(PAIRS[:40]))
    assert fit("data", "out", trust_pairs=True).evaluation


@pytest.mark.parametrize("has_scores", [False, True])
def test_fairseq_train_gets_the_clean_lists_with_their_own_scores(
    tmp_path, monkeypatch, has_scores
):
    valid, own = random_lists(20, seed=1), random_lists(20, seed=2)
    train = [*own[:5], *random_lists(3, seed=1), *own[5:]]
    for name, lists in {"valid": valid, "train": train}.items():
        for index, nbest in enumerate(lists):
            nbest.id = index
        write_split(tmp_path / "data", name, lists)
        scores = [len(text) for nbest in lists for text in nbest.texts]
        (tmp_path / f"data/{name}.scores").write_text("".join(f"{each}\n" for each in scores))

    def stop(flags, *_):
        raise InterruptedError(flags)

    monkeypatch.setattr(trainings, "run_fairseq_train", stop)
    with pytest.raises(InterruptedError) as stopped:
        fit(tmp_path / "data", tmp_path / "out", format="moses", metric="file" * has_scores or None)
    folder, *flags = stopped.value.args[0]
    assert "--format=moses" not in flags and "--disable-validation" not in flags
    for name, expected in {"valid": valid, "train": own}.items():
        files = NBestSplit(
            folder, name, ReadingOptions(), needs_references=True, uses_scores=has_scores
        )
        lists = list(files.with_scores(files.lists))
        assert [(n.source, n.texts) for n in lists] == [(n.source, n.texts) for n in expected]
        if has_scores:
            assert all(
                h.features[TARGET_COLUMN] == len(h.text) for n in lists for h in n.hypotheses
            )
