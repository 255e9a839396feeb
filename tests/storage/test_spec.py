"""A model is named, and spoken to, in one way everywhere."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext import FeatureSpec, InputError, ScoringOptions, Weights, generate_lists, tune
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.network import TranslationReranker
from tests.lm.models import save_tiny_lm
from tests.support import export_model, random_lists, save_checkpoint, save_tiny_encoder
from tests.translation.models import save_word_translator

LISTS = random_lists(4)
EXACT = ScoringOptions("cpu", "fp32")
MODELS = {
    "forward": save_word_translator,
    "channel": save_word_translator,
    "lm": save_tiny_lm,
    "similarity": save_tiny_encoder,
}


def scores(kind, model, **options):
    spec = FeatureSpec(kind, str(model), options=options)
    return np.concatenate(load_feature(spec, EXACT).score(LISTS)).tolist()


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r"a {source}\nb {text}", "a {text}\nb {text}"),
        ("{{source}} {{{source}}}", "{source} {{text}}"),
        ('{"de": "{source}"}', '{"de": "{text}"}'),
        (r"C:\\new {source}", r"C:\new {text}"),
    ],
)
def test_a_prompts_marks_are_read_once_and_never_in_the_source(written, text):
    assert Prompt.parse(written).fill("{text}") == text


def test_any_prompt_survives_being_stored():
    draw, pieces = random.Random(0), ["{", "}", "\\", "n", "\n", "source", "{source}", " "]
    for _ in range(3000):
        parts = (
            "".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(draw.randint(1, 3))
        )
        prompt = Prompt(tuple(parts))
        assert Prompt.parse(str(prompt)) == prompt


@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_model_reads_a_prompt_alike(kind, tmp_path):
    MODELS[kind](tmp_path)
    expected = scores(kind, tmp_path, prompt="w1\n{source} w2 ")
    assert scores(kind, tmp_path, prompt=r"w1\n{text} w2 ") == expected
    assert scores(kind, tmp_path, prompt="w1\n w2 ") != expected
    with pytest.raises(InputError, match="holds {src}, which stands for nothing"):
        FeatureSpec(kind, str(tmp_path), options={"prompt": "{src}"})


@pytest.mark.parametrize("kind", ["forward", "lm"])
def test_an_export_keeps_its_prompt_for_scoring_and_generating(kind, tmp_path):
    MODELS[kind](model := tmp_path / "model")
    prompt, export = "w1 {{ {source} w2 ", tmp_path / "export"
    network = TranslationReranker.from_pretrained(ModelSpec.parse(model, prompt))
    export_model(save_checkpoint(network, "translation_reranker", tmp_path / "a.pt"), export)
    assert scores(kind, export) == pytest.approx(scores(kind, model, prompt=prompt), abs=1e-5)
    assert scores(kind, export, prompt="w3 ") == pytest.approx(scores(kind, model, prompt="w3 "))

    def generated(name, **options):
        (nbest,) = generate_lists(name, ["w4 w5"], beam=2, max_length=4, options=EXACT, **options)
        return [hypothesis.score for hypothesis in nbest.hypotheses]

    assert generated(export) == pytest.approx(generated(model, prompt=prompt), abs=1e-5)


def test_weights_keep_the_commit_of_a_hub_model(tmp_path, monkeypatch):
    (refs := tmp_path / "models--group--tiny/refs").mkdir(parents=True)
    first, second = "a" * 40, "b" * 40
    save_tiny_lm(refs.parent / "snapshots" / first)
    save_tiny_lm(refs.parent / "snapshots" / second, hidden_size=16)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (refs / "main").write_text(first)
    expected = scores("lm", "group/tiny")
    tune(LISTS, ["lm=group/tiny"], options=EXACT).save(tmp_path / "weights.json")
    assert json.loads(Path(tmp_path, "weights.json").read_text())["version"] == 3

    (refs / "main").write_text(second)
    (spec,) = Weights.load(tmp_path).features
    assert scores("lm", spec.value) == expected != scores("lm", "group/tiny")
