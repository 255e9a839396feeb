"""A second start takes what the first prepared, unless anything has changed or is damaged."""

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from fairseq_ext import FeatureSpec, ScoringOptions
from fairseq_ext.engine import lower_precision
from fairseq_ext.engine.encoder_decoder import PackedTranslator
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.features.spec import load_feature
from tests.lm.models import save_tiny_lm
from tests.support import finish, random_lists, start, write_split
from tests.translation.models import save_word_translator

LISTS = random_lists(8, seed=1)
pytestmark = pytest.mark.skipif(not load_kernels(), reason="the kernels are not built")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/fairseq_ext"


@pytest.fixture
def searches(monkeypatch):
    calls, search = [], lower_precision._search
    monkeypatch.setattr(lower_precision, "_search", lambda *a: calls.append(1) or search(*a))
    return calls


@pytest.fixture
def translator(tmp_path):
    save_word_translator(tmp_path / "model", d_model=32, d_kv=16)
    return tmp_path / "model"


@pytest.fixture(params=["forward", "channel", "lm"])
def feature(request, tmp_path):
    if request.param == "lm":
        return "lm", save_tiny_lm(tmp_path / "model")
    return request.param, request.getfixturevalue("translator")


def load(kind, folder, **options):
    return load_feature(
        FeatureSpec(kind, str(folder), options=options), ScoringOptions("cpu", "int8")
    )


def scores(*feature, **options):
    return np.concatenate(load(*feature, **options).score(LISTS))


def test_a_second_start_has_the_same_scores_without_a_search(feature, searches):
    np.testing.assert_array_equal(scores(*feature), scores(*feature))
    assert len(searches) == 1


def test_changed_weights_and_prompts_are_prepared_anew(feature, searches):
    before, path = scores(*feature), feature[1] / "model.safetensors"
    weights = load_file(path)
    name = next(name for name in weights if "embed" in name or "shared" in name)
    save_file(weights | {name: 1.1 * weights[name]}, path, {"format": "pt"})
    after = scores(*feature)
    assert not np.allclose(before, after)
    assert not np.allclose(after, scores(*feature, prompt="w1 w2 "))
    assert len(searches) == 3


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_entry_is_made_again(translator, cache, searches, damage):
    expected = scores("forward", translator)
    for path in list(cache.rglob("*.pt")):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 64
        path.write_bytes({"cut": content[:1000], "flip": content, "empty": b""}[damage])
    for _ in range(2):
        np.testing.assert_array_equal(scores("forward", translator), expected)
    assert len(searches) == 2


def test_a_cache_that_cannot_be_written_changes_nothing(translator, cache):
    cache.parent.mkdir(parents=True)
    cache.write_text("a file in the folder's place")
    np.testing.assert_array_equal(scores("forward", translator), scores("forward", translator))


def test_a_search_that_failed_is_not_remembered(translator, monkeypatch, cache):
    monkeypatch.setattr(lower_precision, "_error", lambda *_: np.inf)
    load("forward", translator)
    assert not cache.exists()


def test_each_start_repeats_the_warnings(translator, monkeypatch, caplog):
    monkeypatch.setitem(vars(lower_precision.LOG_PROBABILITIES), "limit", 0)
    with caplog.at_level("ERROR", "fairseq_ext"):
        load("forward", translator)
    caplog.set_level("WARNING")
    load("forward", translator)
    assert isinstance(load("forward", translator).network, PackedTranslator)
    assert caplog.text.count("more than `auto` allows") == 2


def test_what_a_training_leaves_beside_a_model_changes_nothing(translator, cache):
    load("forward", translator)
    entries = set(cache.iterdir())
    for name in ("checkpoint_last.pt", "train.log", "picks.txt"):
        (translator / name).write_text("new")
    assert isinstance(load("forward", translator).network, PackedTranslator)
    assert set(cache.iterdir()) == entries


@pytest.mark.slow
def test_a_second_command_imports_no_transformers(translator, tmp_path):
    write_split(tmp_path, "test", LISTS)
    command = ["rerank", "--nbest", tmp_path / "test.nbest", "--source", tmp_path / "test.src"]
    command += ["--feature", f"forward={translator}", "--precision", "int8"]
    runs = [
        finish(start("fairseq-ext", *command, environment={"PYTHONPROFILEIMPORTTIME": "1"}))
        for _ in range(2)
    ]
    assert runs[0].stdout == runs[1].stdout
    assert ["transformers.utils" in run.stderr for run in runs] == [True, False]
