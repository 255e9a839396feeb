"""`generate_lists` with a translation model, and long sources."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

from fairseq_ext import InputError, ScoringOptions, generate_lists
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.generator import EngineDecoder
from fairseq_ext.models.writer import Writer
from tests.support import finish, random_lists, start
from tests.translation.models import (
    LANGUAGES,
    save_translation_model,
    save_word_translator,
    stock_text,
)

SOURCES = ["a house", "the old cat", "no"]


def generate(folder, family="t5", sources=SOURCES, **settings):
    source_lang, target_lang = LANGUAGES[family]
    settings = {"beam": 3, "max_length": 6, "prompt": "", **settings}
    languages = {"source_lang": source_lang, "target_lang": target_lang}
    return list(generate_lists(folder, sources, **languages, **settings))


@pytest.fixture
def model(tmp_path, caplog):
    caplog.set_level("INFO", "fairseq_ext")
    return save_translation_model(tmp_path / "model", "t5")


@pytest.mark.parametrize(
    "rule",
    [
        {"no_repeat_ngram_size": 1},
        {"repetition_penalty": 5.0},
        {"bad_words_ids": [[0], [4], [7, 7]], "suppress_tokens": [9]},
        {"forced_bos_token_id": 7, "bad_words_ids": [[1], [0]], "suppress_tokens": [5000]},
    ],
)
def test_the_rules_of_a_models_generation_config_hold(model, rule):
    plain = generate(model, prune=False)
    GenerationConfig.from_pretrained(model, **rule).save_pretrained(model)
    stock = AutoModelForSeq2SeqLM.from_pretrained(model)
    tokenizer, lists = AutoTokenizer.from_pretrained(model), generate(model, prune=False)
    assert lists != plain
    for source, nbest in zip(SOURCES, lists, strict=True):
        inputs = tokenizer(source, return_tensors="pt")
        ids = stock.generate(**inputs, num_beams=3, num_return_sequences=3, max_new_tokens=6)
        assert sorted(nbest.texts) == sorted(stock_text(tokenizer, row) for row in ids)


def test_extreme_settings_give_lists_or_a_clear_error(model):
    GenerationConfig.from_pretrained(model, suppress_tokens=[0, 5000]).save_pretrained(model)
    coldest, hottest = (generate(model, sampling=True, temperature=t) for t in (1e-39, 1e39))
    assert [set(n.texts) for n in coldest] == [set(n.texts) for n in generate(model, beam=1)]
    assert len(set(hottest[0].texts)) == 3
    with pytest.raises(InputError, match="--max-length"):
        generate(model, max_length=0)
    GenerationConfig(suppress_tokens=list(range(99))).save_pretrained(model)
    with pytest.raises(InputError, match="no token to write"):
        generate(model)


def test_samples_follow_the_seed_and_resume(model, tmp_path):
    settings = {"sampling": True, "batch_size": 1, "journal": tmp_path / "journal"}
    unbroken = generate(model, **settings)
    assert len(set(unbroken[0].texts)) > 1
    assert generate(model, sampling=True, batch_size=1, seed=2) != unbroken
    lines = settings["journal"].read_bytes().splitlines(keepends=True)
    settings["journal"].write_bytes(b"".join(lines[:2]))
    assert generate(model, **settings) == unbroken


@pytest.mark.skipif(not load_kernels(), reason="torch's rounding depends on the batch")
@pytest.mark.parametrize("precision", ["int8", "fp32"])
@pytest.mark.parametrize("sampling", [False, True])
def test_a_list_depends_on_no_batch_thread_or_start(tmp_path, sampling, precision, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    folder = save_word_translator(tmp_path, d_model=32, d_kv=16)
    sources = [nbest.source for nbest in random_lists(14)]
    settings = {"sampling": sampling, "beam": 11, "max_length": None}
    settings["options"] = ScoringOptions("cpu", precision)
    expected = generate(folder, sources=sources, **settings)
    assert generate(folder, sources=sources[:3], batch_size=1, **settings) == expected[:3]
    torch.set_num_threads(2)
    assert generate(folder, sources=sources, batch_size=14, **settings) == expected
    assert (
        torch.get_num_threads() == ThreadPoolExecutor().submit(torch.get_num_threads).result() == 2
    )


@pytest.mark.slow
@pytest.mark.skipif(not load_kernels(), reason="the kernels are not built")
def test_a_second_command_imports_no_transformers(tmp_path):
    folder = save_word_translator(tmp_path / "model", d_model=32, d_kv=16)
    (tmp_path / "source").write_text("w1 w2\n")
    command = ["generate", "--hf-model", folder, "--source", tmp_path / "source"]
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    runs = [
        finish(start("fairseq-ext", *command, "--precision", "int8", environment=environment))
        for _ in range(2)
    ]
    assert runs[0].stdout == runs[1].stdout != ""
    assert ["transformers.utils" in run.stderr for run in runs] == [True, False]


def test_the_longest_source_is_first_and_the_first_half_is_half_the_work(model):
    sources = ["no " * count for count in range(1, 41)]
    writer = Writer(ModelSpec.parse(model, ""), Search(1, max_length=2), [], ScoringOptions(), 1)
    order = [nbest.id for nbest in writer.write(sources)]
    assert order[0] == 39 and sorted(order) == list(range(40))
    assert sum(order[:20]) / sum(order) == pytest.approx(0.5, abs=0.15)


def test_a_source_beyond_the_models_length_is_translated_whole(tmp_path, monkeypatch):
    folder, read = save_translation_model(tmp_path / "model", "nllb"), []
    decode = EngineDecoder.__call__
    monkeypatch.setattr(EngineDecoder, "__call__", lambda *a: read.extend(a[1]) or decode(*a))
    source = "the old cat sat and then it slept " * 6 + "\n\nthe end"
    (nbest,) = generate(folder, "nllb", [source])
    pieces = AutoTokenizer.from_pretrained(folder).batch_decode(read, skip_special_tokens=True)
    assert [c for c in "".join(pieces) if c.isalpha()] == [c for c in source if c.isalpha()]
    assert len(nbest.texts) == 3 and max(map(len, read)) <= 64
