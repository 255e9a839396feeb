"""Each build of the kernels that this CPU can run, against torch and against stock models."""

import platform
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from peft import LoraConfig
from transformers import AutoModelForSeq2SeqLM

from fairseq_ext import FeatureSpec, ScoringOptions
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear, quantize
from fairseq_ext.engine.kernels import builds, library
from fairseq_ext.engine.kernels.stack import CompiledStack, packed
from fairseq_ext.engine.kernels.steps import ACTIVATIONS, Attention, Linear, Norm, Step
from fairseq_ext.engine.linear import Product
from fairseq_ext.engine.lower_precision import LOG_PROBABILITIES
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.scorer import RerankerScorer
from tests.support import random_lists, set_precision, tiny_reranker, visibility
from tests.translation.models import save_word_translator

LISTS = random_lists(12, max_size=20)
EMULATED = "amx, emulated"
NAMES = library.suitable_builds()
pytestmark = pytest.mark.skipif(
    not (NAMES and shutil.which("gcc") and platform.system() == "Linux"),
    reason="the kernels need x86 Linux and GCC",
)


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The AMX build, with only AVX2 around its tiles if need be."""
    path = tmp_path_factory.mktemp("amx") / "amx.so"
    base = builds.BUILDS["avx512_vnni" if "avx512_vnni" in NAMES else "avx2"].flags
    flags = f"{builds.COMMON_FLAGS} {base} -O1 -DWITH_AMX -shared -fPIC".split()
    flags += [f'-DSOURCE_HASH="{builds.source_hash()}"']
    flags += ["-include", Path(__file__).with_name("emulated_amx.h")]
    subprocess.run(["gcc", *flags, builds.FOLDER / "kernels.c", "-o", path, "-lm"], check=True)
    kernels = library.Kernels("amx", path)
    kernels.has_bf16 = True
    return kernels


@pytest.fixture
def chosen(monkeypatch):
    """Makes the engine take the build of this name."""

    def choose(name):
        monkeypatch.setenv(library.VARIABLE, name)
        library.load_kernels.cache_clear()
        return library.load_kernels()

    yield choose
    library.load_kernels.cache_clear()


@pytest.fixture(params=[*NAMES, EMULATED])
def kernels(request, chosen):
    if request.param == EMULATED:
        return request.getfixturevalue("emulated")
    return chosen(request.param)


def test_it_is_built_from_this_source_and_multiplies_exactly(kernels):
    assert kernels and kernels.works()


def test_a_build_from_other_source_is_not_used(chosen, monkeypatch):
    monkeypatch.setattr(library, "source_hash", lambda: "another")
    assert chosen(NAMES[0]) is None


def layer_in(kernels, kind, inputs, outputs):
    """A random layer, and the same computation in torch."""
    weight, bias = torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs)
    if kind == "int8":
        limit = kernels.build.largest_weight
        levels = torch.randint(-limit, limit + 1, weight.shape, dtype=torch.int8)
        scales = (0.5 + torch.rand(outputs)) / limit / inputs**0.5
        smoothing = torch.stack([0.5 + torch.rand(inputs), torch.randn(inputs)])

        def in_int8(x):
            x = torch.addcmul(smoothing[1], x, smoothing[0])
            unit = x.abs().amax(1, keepdim=True) / 127
            return F.linear((x / unit).round() * unit, levels * scales[:, None], bias)

        return Linear.dense(levels, bias, scales, smoothing), in_int8
    if kind == "fp32":
        return Linear.dense(weight, bias), lambda x: F.linear(x, weight, bias)
    rounded = weight.bfloat16()
    if kind == "by feature":
        return Linear.by_feature(weight, bias), lambda x: F.linear(x, rounded.float(), bias)
    return Linear.dense(rounded, bias), lambda x: F.linear(
        x.bfloat16().float(), rounded.float(), bias
    )


@pytest.mark.parametrize("kind", ["int8", "bf16", "fp32", "by feature"])
def test_steps_of_random_shapes_equal_torch(kernels, kind):
    if kind == "bf16" and not kernels.has_bf16:
        pytest.skip("this build has no bf16")
    rng = random.Random(1)
    torch.manual_seed(1)
    for rows in (1, 5, 33, 70, 201, 2, 47, 130):
        width, inner = rng.choice([7, 48, 64, 130]), rng.choice([9, 64, 200])
        gates, activation = rng.choice([1, 2]), rng.randrange(len(ACTIVATIONS))
        norms = [Norm(torch.randn(width), torch.randn(width), 1e-5), Norm()]
        norms += [Norm(torch.randn(width), torch.zeros(width), 1e-6, centres=False)]
        before, after = rng.sample(norms, 2)
        first, expand = layer_in(kernels, "fp32", width, gates * inner)
        second, contract = layer_in(kernels, kind, inner, width)
        states = 3 * torch.randn(rows, width)
        features = expand(before(states))
        features = ACTIVATIONS[activation](features[:, :inner]) * (
            features[:, inner:] if gates == 2 else 1
        )
        expected = after(states + contract(features))
        parts = {"first": first, "activation": activation, "second": second}
        kernels.run(Step(before=before, **parts, adds=True, after=after), states, states)
        # A few inputs lie so near a rounding boundary that the two may round them differently.
        errors = (states - expected).abs().amax(1) / expected.abs().amax(1)
        assert errors.median() < 1e-5 and errors.max() < (
            1e-2 if kind in ("int8", "bf16") else 1e-4
        )


def test_a_nan_stays_in_its_row(kernels):
    inputs = torch.randn(9, 70)
    inputs[4, 3] = torch.nan
    for kind in ("int8", "fp32", "by feature", *(["bf16"] if kernels.has_bf16 else [])):
        found = kernels.run(Step(first=layer_in(kernels, kind, 70, 20)[0]), inputs)
        assert found.isnan().any(1).tolist() == [row == 4 for row in range(9)]


def test_log_probabilities_equal_a_softmax(kernels):
    torch.manual_seed(0)
    layers, functions = zip(
        *(layer_in(kernels, "fp32", 20, n) for n in (128, 128, 37)), strict=True
    )
    states = 10 * torch.randn(110, 20)
    nodes, targets = torch.randint(110, [300]), torch.randint(293, [300])
    found = kernels.predict([Step(first=each) for each in layers], states, targets, nodes)
    expected = torch.cat([function(states) for function in functions], 1).log_softmax(1)
    torch.testing.assert_close(found, expected[nodes, targets], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_attention_equals_torch(kernels, encoding):
    layout = tiny_reranker(encoding=encoding).layout
    inputs = layout.collate(layout.tokenize(LISTS[:4])).inputs
    packing, positions, reach = inputs.packing, inputs.positions, int(inputs.positions.max())
    torch.manual_seed(0)
    projected, bias = 2 * torch.randn(len(packing), 3 * 96), torch.randn(3, 2 * reach + 1)
    trees = [torch.from_numpy(each).long() for each in packing.family]
    attention = Attention(
        *projected.chunk(3, 1), 288, 288, 3, 32, 0.3, *trees, positions, bias, reach
    )
    groups = [
        [first, min(kernels.lanes, start + length - first), start, stem]
        for start, length, stem in zip(packing.starts, packing.lengths, packing.stems, strict=True)
        for first in range(start, start + length, kernels.lanes)
    ]
    found = torch.empty(len(packing), 96)
    kernels.attend(attention, torch.tensor(groups), int(packing.lengths.max()), found)

    visible = torch.block_diag(*(visibility(packing, i) for i in range(len(packing.lengths))))
    mask = bias[:, positions - positions[:, None] + reach].masked_fill(~visible, -torch.inf)
    heads = projected.view(-1, 3, 3, 32).permute(1, 2, 0, 3)
    expected = F.scaled_dot_product_attention(*heads, mask, scale=0.3).transpose(0, 1).flatten(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [*NAMES, "none"])
def test_int8_does_not_saturate(chosen, name):
    """Nearly every number is at its limit, and with one sign, which is what overflows 16 bits."""
    chosen(name)
    torch.manual_seed(0)
    inputs, weight = 1 - torch.rand(300, 256) / 50, 1 - torch.rand(40, 256) / 50
    for sign in (1, -1):
        layer = quantize(sign * weight, None, InputRange(torch.zeros(256), torch.ones(256)))
        expected = sign * inputs @ weight.T
        torch.testing.assert_close(Int8Linear(layer)(inputs), expected, rtol=0.01, atol=0)


def test_no_weights_overflow_the_sums_of_plain_avx2(chosen):
    """Every input is at its limit, under heavy-tailed weights and weights with runs of one sign."""
    chosen("avx2")
    torch.manual_seed(0)
    weight = torch.cat([torch.randn(50, 75) ** 3, torch.randn(50, 75).cumsum(1), torch.ones(1, 75)])
    layer = quantize(weight, None, InputRange(torch.zeros(75), torch.ones(75)))
    layer = replace(layer, smoothing=torch.stack([torch.ones(75), torch.zeros(75)]))
    inputs = torch.cat([torch.ones(1, 75), torch.randn(40, 75).sign()])
    expected = inputs @ layer.int8_weight().float().T * layer.scales[:101]
    torch.testing.assert_close(Int8Linear(layer)(inputs), expected, rtol=1e-4, atol=1e-4)
    assert layer.int8_weight().max() > 100


def centred(rows):
    return np.concatenate([row - row.mean() for row in rows])


@pytest.mark.parametrize("name", [*NAMES, "none"])
@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_an_encoder_stays_near_fp32_in_any_batch(chosen, name, encoding):
    chosen(name)
    shape = {"hidden_size": 48, "num_attention_heads": 3, "initializer_range": 0.1}
    network = tiny_reranker(config=shape, encoding=encoding)
    expected = centred(RerankerScorer(network).score(LISTS))
    assert set_precision(network, "int8") == "int8"
    assert isinstance(network.encoder.encoder.stack(), CompiledStack) == (name != "none")
    alone, together = (centred(RerankerScorer(network, n).score(LISTS)) for n in (1, 10_000))
    assert 0 < np.linalg.norm(together - expected) < 0.05 * np.linalg.norm(expected)
    if name != "none":
        np.testing.assert_allclose(alone, together, atol=1e-5)


@pytest.mark.parametrize("architecture", ["t5", "mt5", "bart", "mbart", "marian", "m2m_100"])
def test_a_compiled_translator_has_the_stock_models_scores(tmp_path, monkeypatch, architecture):
    """In float32, where any mistake shows. T5's distances reach past its last bucket."""
    monkeypatch.setattr("fairseq_ext.engine.layers.Stack.dtype", torch.int8)
    monkeypatch.setattr(Linear, "by_feature", Linear.dense)
    changes = {"d_model": 32, "scale_embedding": True}
    if "t5" in architecture:
        changes |= {"d_kv": 16, "relative_attention_num_buckets": 8}
        changes |= {"relative_attention_max_distance": 6}
    spec = FeatureSpec("forward", save_word_translator(tmp_path, architecture, **changes))
    scorer = load_feature(spec, ScoringOptions("cpu", "fp32"))
    assert scorer.network.compiled
    found = scorer.score(LISTS)
    np.testing.assert_array_equal(found[3], scorer.score(LISTS[3:4])[0])
    scorer.network.is_packed = False
    np.testing.assert_allclose(*map(np.concatenate, (found, scorer.score(LISTS))), atol=2e-3)


def test_a_float_layer_has_its_value_in_a_build_without_bf16(chosen):
    kernels, weight, inputs = chosen("avx2"), torch.randn(20, 70).bfloat16(), torch.randn(9, 70)
    found = kernels.run(Step(first=packed(Product(weight, None))), inputs)
    torch.testing.assert_close(found, inputs @ weight.float().T)


def test_weights_may_move_to_shared_memory(kernels):
    layer, function = layer_in(kernels, "fp32", 300, 300)
    step, inputs = Step(first=layer), torch.randn(3, 300)
    kernels.run(step, inputs)
    layer.weights.share_memory_()
    torch.testing.assert_close(kernels.run(step, inputs), function(inputs))


@pytest.mark.parametrize("target", ["embed_tokens", "q_proj", "fc2", "lm_head"])
def test_int8_keeps_an_adapter(tmp_path, monkeypatch, target):
    monkeypatch.setitem(vars(LOG_PROBABILITIES), "limit", 1e9)  # As for one with a small effect.
    folder = save_word_translator(tmp_path / "base", "bart", d_model=32)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    model.add_adapter(LoraConfig(target_modules=[target], init_lora_weights=False, lora_alpha=64))
    shutil.copytree(folder, tmp_path / "adapted")
    model.save_pretrained(tmp_path / "adapted")

    def scores(name, precision):
        spec = FeatureSpec("forward", str(tmp_path / name))
        return np.concatenate(load_feature(spec, ScoringOptions("cpu", precision)).score(LISTS))

    exact = scores("adapted", "fp32")
    error, effect = (
        abs(scores(*each) - exact).mean() for each in (("adapted", "int8"), ("base", "fp32"))
    )
    assert error < effect / 2
