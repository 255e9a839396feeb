"""Exports keep their model's precision, adapters lie over one base, and weights load once."""

import gc
import json
import shutil
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from fairseq_ext import FeatureSpec, InputError, ScoringOptions, Translator, generate_lists
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.adapters import folder as adapters
from fairseq_ext.models.identity import recorded_hash
from fairseq_ext.models.lm.model import HfCausalLmConfig, HfCausalLmModel
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.opening import open_model
from fairseq_ext.models.storage.pretrained import stored_dtype
from fairseq_ext.models.translation.model import TranslationRerankerConfig, TranslationRerankerModel
from fairseq_ext.models.translation.vocabulary.extending import extend_for_training
from tests.lm.models import save_tiny_lm
from tests.support import export_model, load_reranker, random_lists, save_checkpoint
from tests.translation.models import save_route, save_word_translator

EXACT = ScoringOptions("cpu", "fp32")
LISTS = random_lists(3)
for each in LISTS:
    each.hypotheses[0].text += " <"
IN_FLOAT32 = {"fp16": False, "bf16": False}
PROMPT = "{source} : "


def starting(model, rank, prompt=PROMPT):
    """The network as fairseq-train begins with it."""
    flags = {"hf_model": str(model), "prompt": prompt, "lora_rank": rank, **IN_FLOAT32}
    cfg = TranslationRerankerConfig(lora_targets="all-linear", freeze_embeddings=True, **flags)
    return TranslationRerankerModel.build_network(cfg, None)


def scores(scorer):
    return np.concatenate(scorer.score(LISTS))


def save_adapters(folder, family):
    """`models/writer` over `models/base`, with random values. Gives their network's scores."""
    base = folder / "models/base"
    if family != "t5":
        save_tiny_lm(base, family)
    else:  # It gets a character, whose embedding learns.
        model = ModelSpec(save_word_translator(folder / "model"))
        assert extend_for_training(model, ["w1"], ["<"], base)
    network = starting(base, 2)
    for weight in network.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    checkpoint = save_checkpoint(network, "translation_reranker", folder / "model.pt")
    open_model(checkpoint).export_over(base, folder / "models/writer")
    return scores(RerankerScorer(network))


def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(adapters, "merges_adapters", lambda device: False)


@pytest.fixture(scope="module", params=["t5", "llama"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, save_adapters(folder, request.param)


@pytest.fixture
def moved(trained, tmp_path):
    return shutil.copytree(trained[0] / "models", tmp_path / "elsewhere")


def test_adapters_score_and_write_the_same_whether_merged_or_not(trained, moved, monkeypatch):
    def written(name):
        [nbest] = generate_lists(moved / name, ["w1 w2"], prompt=PROMPT, beam=2, max_length=4)
        return nbest.texts, pytest.approx([h.score for h in nbest.hypotheses], abs=1e-4)

    assert [path.name for path in (moved / "writer").glob("*.safetensors")] == [
        "adapters.safetensors"
    ]
    assert scores(load_reranker(moved / "writer", EXACT)) == pytest.approx(trained[1], abs=1e-4)
    texts, means = written("writer")
    untrained = written("base")
    as_on_a_gpu(monkeypatch)
    scorer = load_reranker(moved / "writer", EXACT)
    assert scores(scorer) == pytest.approx(trained[1], abs=1e-4)
    assert written("writer") == (texts, means.expected) != untrained
    assert written("base") == (untrained[0], untrained[1].expected)  # Beside the adapters' user.


@pytest.mark.parametrize(("rank", "base"), [(2, "base"), (3, "writer")])
def test_training_goes_on_from_adapters(trained, moved, tmp_path, rank, base):
    network = starting(moved / "writer", rank, prompt=None)
    assert network.base_model.folder == str(moved / base)
    assert scores(RerankerScorer(network)) == pytest.approx(trained[1], abs=1e-4)
    checkpoint = save_checkpoint(network, "translation_reranker", tmp_path / "further.pt")
    assert scores(load_reranker(checkpoint, EXACT)) == pytest.approx(trained[1], abs=1e-4)


def test_a_changed_or_missing_base_and_damaged_adapters_are_noticed(moved):
    writer = ModelSpec(str(moved / "writer"))
    before = recorded_hash(writer)
    (moved / "base/vocab.txt").write_text("more")
    assert recorded_hash(writer) != before

    path = moved / "writer/adapters.json"
    record = json.loads(path.read_text())
    for change, message in (
        ({"base": "../gone"}, "base model ../gone is missing.*models/"),
        ({"format_version": 2}, "format version 2.*Upgrade"),
        ({"lora": {"size": 2}}, "damaged"),
        ({"lora": record["lora"] | {"rank": 3}}, "damaged"),
        ({"lora": record["lora"] | {"targets": None}}, "damaged"),
    ):
        path.write_text(json.dumps(record | change))
        with pytest.raises(InputError, match=message):
            load_reranker(moved / "writer", EXACT)


def parameters_in_use():
    gc.collect()
    return {id(each): each for each in gc.get_objects() if type(each) is torch.nn.Parameter}


@pytest.mark.parametrize("kind", ["forward", "lm"])
def test_a_route_holds_a_models_weights_once_and_then_lets_them_go(tmp_path, kind):
    model = str((save_tiny_lm if kind == "lm" else save_word_translator)(tmp_path / "model"))
    size = sum(each.numel() for each in load_file(f"{model}/model.safetensors").values())
    before = parameters_in_use()
    translator = Translator(save_route(tmp_path / "w.json", model, kind, PROMPT), options=EXACT)
    translator.translate(["w1"])
    held = [each for key, each in parameters_in_use().items() if key not in before]
    assert sum(each.numel() for each in held) == size
    first = weakref.ref(held[0])
    del translator, held
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_on_a_gpu_adapters_hold_no_second_copy_of_their_base(tmp_path, family, cuda):
    """peft wraps a layer of experts once for each of its weights."""
    save_adapters(tmp_path, family)
    options = ScoringOptions(cuda, "fp32")
    writer = load_reranker(tmp_path / "models/writer", options).network
    base = load_feature(FeatureSpec("lm", str(tmp_path / "models/base")), options).network
    assert set(base.parameters()) < set(writer.parameters())


def test_a_model_that_has_changed_is_not_taken_for_the_one_in_use(moved):
    first = load_reranker(moved / "writer", EXACT)
    path = moved / "writer/adapters.safetensors"
    weights = {n: w * 0 if "lora_B" in n else w.clone() for n, w in load_file(path).items()}
    path.unlink()
    adapters.save_weights(weights, path)
    assert scores(load_reranker(moved / "writer", EXACT)) != pytest.approx(scores(first), abs=1e-3)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("arch", ["translation_reranker", "hf_causal_lm"])
def test_an_export_has_the_precision_of_its_models_files(tmp_path, arch, rank):
    is_lm, model = arch == "hf_causal_lm", tmp_path / "model"
    (save_tiny_lm if is_lm else save_word_translator)(tmp_path / "model")
    auto_class = AutoModelForCausalLM if is_lm else AutoModelForSeq2SeqLM
    auto_class.from_pretrained(model, dtype=torch.bfloat16).save_pretrained(model)
    if is_lm:
        cfg = HfCausalLmConfig(hf_model=str(model), lora_rank=rank, **IN_FLOAT32)
        network = HfCausalLmModel.build_network(cfg, None)
    else:
        network = starting(model, rank)
    export_model(save_checkpoint(network, arch, tmp_path / "model.pt"), tmp_path / "export")
    found, expected = (
        load_file(each / "model.safetensors") for each in (tmp_path / "export", model)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert stored_dtype(str(tmp_path / "export")) == torch.bfloat16
