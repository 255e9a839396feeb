"""Decoding with CTranslate2 against transformers, and long sources."""

import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from fairseq_ext import Hypothesis, ScoringOptions, generate_lists
from fairseq_ext.files import cache_folder, content_hash
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation import converted, generator
from fairseq_ext.models.translation.long_inputs import LONG_TOKENS, join_lists, split_source
from fairseq_ext.models.writer import Writer
from tests.translation.models import LANGUAGES, save_translation_model

SOURCES = ["a house", "the old cat", "no"]


def generate(folder, family="t5", sources=SOURCES, **settings):
    source_lang, target_lang = LANGUAGES[family]
    settings = {"beam": 3, "max_length": 6, "prompt": "", **settings}
    languages = {"source_lang": source_lang, "target_lang": target_lang}
    return list(generate_lists(folder, sources, **languages, **settings))


def rows(lists):
    return [
        (h.text, h.extra, pytest.approx(h.score, abs=1e-3)) for n in lists for h in n.hypotheses
    ]


@pytest.fixture
def model(tmp_path, caplog):
    caplog.set_level("INFO", "fairseq_ext")
    return save_translation_model(tmp_path / "model", "t5")


@pytest.mark.parametrize("family", LANGUAGES)
def test_both_programs_find_the_same_lists(family, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "fairseq_ext")
    folder = save_translation_model(tmp_path / "model", family)
    fast = generate(folder, family, beam=1)
    assert "decoding with CTranslate2 in fp32" in caplog.text
    monkeypatch.setattr(generator, "load_converted", lambda *_: None)
    assert rows(fast) == rows(generate(folder, family, beam=1))


@pytest.mark.parametrize("search", [{}, {"sampling": True, "temperature": 0.5, "top_p": 0.9}])
def test_scores_are_those_of_a_plain_pass(model, search, monkeypatch):
    found, run = [], converted.Converted.run
    monkeypatch.setattr(converted.Converted, "run", lambda *a: found.append(run(*a)) or found[-1])
    (nbest,) = generate(model, sources=["a house"], **search)
    stock = AutoModelForSeq2SeqLM.from_pretrained(model)
    source = AutoTokenizer.from_pretrained(model)("a house", return_tensors="pt")
    means = [-stock(**source, labels=torch.tensor([ids])).loss.item() for ids, _ in found[-1][0]]
    assert sorted(h.score for h in nbest.hypotheses) == pytest.approx(sorted(means), abs=1e-4)


def test_samples_follow_the_seed_and_resume(model, tmp_path):
    settings = {"sampling": True, "batch_size": 1, "journal": tmp_path / "journal"}
    unbroken = generate(model, **settings)
    assert len(set(unbroken[0].texts)) > 1
    assert generate(model, sampling=True, batch_size=1, seed=2) != unbroken
    lines = settings["journal"].read_bytes().splitlines(keepends=True)
    settings["journal"].write_bytes(b"".join(lines[:2]))
    assert generate(model, **settings) == unbroken


@pytest.mark.parametrize("sampling, workers", [(False, 2), (True, 1)])
def test_lists_do_not_depend_on_the_threads(model, sampling, workers, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    sources = [f"{first} {second}" for first in SOURCES for second in SOURCES]
    used, run = [], converted.Converted.run
    monkeypatch.setattr(converted.Converted, "run", lambda *a: used.append(a[0].workers) or run(*a))
    torch.set_num_threads(1)
    expected = rows(generate(model, sources=sources, sampling=sampling))
    torch.set_num_threads(2)
    assert rows(generate(model, sources=sources, sampling=sampling)) == expected
    assert (used[0], used[-1]) == (1, workers)


def test_decoding_leaves_torch_its_threads(model):
    """In a process of its own, since the libraries share OpenMP only if torch is loaded first."""
    script = (
        "import sys, torch, fairseq_ext; torch.set_num_threads(4); "
        "list(fairseq_ext.generate_lists(sys.argv[1], ['no'] * 8, prompt='', beam=2)); "
        "print(torch.get_num_threads(), 'ctranslate2' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, model], text=True)
    assert printed.split() == ["4", "True"]


def test_the_longest_source_is_first_and_the_first_half_is_half_the_work(model):
    sources = ["no " * count for count in range(1, 41)]
    writer = Writer(ModelSpec.parse(model, ""), Search(1, max_length=2), [], ScoringOptions(), 1)
    order = [nbest.id for nbest in writer.write(sources)]
    assert order[0] == 39 and sorted(order) == list(range(40))
    assert sum(order[:20]) / sum(order) == pytest.approx(0.5, abs=0.15)


def test_a_model_is_converted_once_and_again_if_that_is_damaged(model, monkeypatch):
    expected, calls, convert = generate(model), [], converted._convert
    monkeypatch.setattr(converted, "_convert", lambda *a: calls.append(convert(*a)))
    assert generate(model) == expected and not calls
    (cache_folder() / "converted" / content_hash(model)[:32] / "model.bin").write_bytes(b"cut")
    assert generate(model) == expected and len(calls) == 1


def test_a_conversion_with_other_numbers_is_not_used(model, monkeypatch, caplog):
    other = Path(save_translation_model(Path(model).with_name("other"), "t5", "mt5"))
    generate(other)
    stale = cache_folder() / "converted" / content_hash(other)[:32]
    monkeypatch.setattr(converted, "_folder", lambda _: stale)
    lists = generate(model)
    assert "nats off" in caplog.text
    monkeypatch.setattr(generator, "load_converted", lambda *_: None)
    assert lists == generate(model)


def test_a_source_beyond_the_models_length_is_translated_whole(tmp_path, monkeypatch):
    folder, read = save_translation_model(tmp_path / "model", "nllb"), []
    decode = converted.Converted.__call__
    monkeypatch.setattr(converted.Converted, "__call__", lambda *a: read.extend(a[1]) or decode(*a))
    source = "the old cat sat, and then it slept. " * 6 + "\n\nthe end"
    (nbest,) = generate(folder, "nllb", [source])
    pieces = AutoTokenizer.from_pretrained(folder).batch_decode(read, skip_special_tokens=True)
    assert [c for c in "".join(pieces) if c.isalpha()] == [c for c in source if c.isalpha()]
    assert len(nbest.texts) == 3 and max(map(len, read)) <= 64


def test_pieces_fit_and_lose_nothing():
    rng = random.Random(1)
    parts = ["Word", "x" * 40, " ", " ", ". ", ", ", "\n", "\r\n", "。", "字", "\t", '"', "Dr. "]
    for _ in range(500):
        source = "".join(rng.choices(parts, k=rng.randint(1, 60))) + "end"
        limit = rng.randint(1, 100)
        pieces = split_source(source, lambda text: len(text.strip()), limit)
        assert "".join("".join(pieces).split()) == "".join(source.split())
        assert "".join(pieces).count("\n") == source.strip().count("\n")
        assert all(0 < len(piece.strip()) <= limit for piece in pieces)


def test_only_a_long_line_is_split_into_sentences():
    def words(text):
        return len(text.split())

    sentence = "Dr. Smith came home. "
    assert split_source(sentence * 2, words, 256) == [sentence * 2]
    assert split_source(sentence * LONG_TOKENS, words, 256) == [sentence] * LONG_TOKENS


@pytest.mark.parametrize(
    ("pieces", "texts", "joined"),
    [
        (["一。", "二。\n\n", "三。"], ["One.", "Two.", "Three."], "One. Two.\n\nThree."),
        (["One. ", "Two."], ["一。", "二。"], "一。二。"),
    ],
)
def test_translations_are_joined_as_their_script_wants(pieces, texts, joined):
    lists = [[Hypothesis(text, -1.0, {"log_probability": -2.0})] for text in texts]
    (hypothesis,) = join_lists(pieces, lists)
    assert (hypothesis.text, hypothesis.score) == (joined, -1)
    assert hypothesis.features == {"log_probability": -2 * len(texts)}
