"""Each build of the kernels that this CPU can run, against torch and against stock models."""

import ctypes
import os
import platform
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from peft import LoraConfig
from transformers import AutoModelForSeq2SeqLM

from fairseq_ext import FeatureSpec, ScoringOptions
from fairseq_ext.engine import lower_precision
from fairseq_ext.engine.attention import DistanceBias, Heads
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear, quantize
from fairseq_ext.engine.kernels import builds, library, output_layer, structures
from fairseq_ext.engine.kernels.attention import KernelAttention
from fairseq_ext.engine.kernels.backend import packed_layer
from fairseq_ext.engine.kernels.weights import ACTIVATIONS, Linear, PackedLinear
from fairseq_ext.engine.linear import Product
from fairseq_ext.engine.lower_precision import LOG_PROBABILITIES
from fairseq_ext.engine.norm import Norm
from fairseq_ext.engine.packing import Packing, Paths, ToSources
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.scorer import RerankerScorer
from tests.support import ROOT, random_lists, set_precision, tiny_reranker, visibility
from tests.translation.models import save_word_translator

LISTS = random_lists(12, max_size=20)
EMULATED = "amx, emulated"
NAMES = library.suitable_builds()
pytestmark = pytest.mark.skipif(
    not (NAMES and shutil.which("gcc") and platform.system() == "Linux"),
    reason="the kernels need x86 Linux and GCC",
)


SANITIZERS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
SANITIZED = "FAIRSEQ_EXT_TEST_SANITIZED"  # It names a folder of builds with those flags.


def build(path, flags):
    flags = f"{builds.COMMON_FLAGS} {flags} -O1 -shared -fPIC".split()
    flags += [f'-DSOURCE_HASH="{builds.source_hash()}"']
    subprocess.run(["gcc", *flags, builds.FOLDER / "kernels.c", "-o", path, "-lm"], check=True)
    return path


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The AMX build, with only AVX2 around its tiles if need be."""
    flags = builds.BUILDS["avx512_vnni" if "avx512_vnni" in NAMES else "avx2"].flags
    flags += f" -DWITH_AMX -include {Path(__file__).with_name('emulated_amx.h')}"
    if SANITIZED in os.environ:
        flags += f" {SANITIZERS}"
    kernels = library.Kernels("amx", build(tmp_path_factory.mktemp("amx") / "amx.so", flags))
    kernels.has_bf16 = True
    return kernels


@pytest.fixture(autouse=True)
def sanitized(monkeypatch):
    if SANITIZED in os.environ:
        monkeypatch.setattr(library, "FOLDER", Path(os.environ[SANITIZED]))
        library.load_kernels.cache_clear()


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.slow
def test_all_of_this_passes_under_the_sanitizers(tmp_path):
    for name in NAMES:
        build(tmp_path / f"{name}.abi3.so", f"{builds.BUILDS[name].flags} {SANITIZERS}")
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={name}.so"], text=True).strip()
        for name in (
            "libasan",
            "libstdc++",
        )  # The first needs the second for exceptions.
    ]
    # Python and torch keep memory until they end, which would count as leaks.
    variables = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    environment = os.environ | variables | {SANITIZED: str(tmp_path)}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    for_training = Path(__file__).with_name("test_training_kernels.py")
    result = run("-m", "pytest", "-s", "-m", "not slow", __file__, for_training)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    overrun = (
        "import sys, pathlib, torch; from fairseq_ext.engine.kernels import library, weights\n"
        "kernels = library.Kernels('avx2', pathlib.Path(sys.argv[1], 'avx2.abi3.so'))\n"
        "layer, rows = weights.Linear.dense(torch.ones(8, 8), None), torch.ones(1, 8)\n"
        "fused = weights.PackedLinear(layer).to_c(True)\n"
        "kernels.call('run_linear', fused, rows.data_ptr(), 9, rows.data_ptr(), 0)"
    )
    assert "heap-buffer-overflow" in run("-c", overrun, tmp_path).stderr


def test_the_declared_structures_are_those_in_c(tmp_path):
    kinds = [k for k in vars(structures).values() if getattr(k, "_fields_", None)]
    checks = [f"sizeof({k.__name__}) == {ctypes.sizeof(k)}" for k in kinds]
    for kind in kinds:
        for name, declared in kind._fields_:
            member, place = f"(({kind.__name__} *)0)->{name}", getattr(kind, name)
            checks.append(f"offsetof({kind.__name__}, {name}) == {place.offset}")
            checks.append(f"sizeof({member}) == {place.size}")
            is_float = int(declared is ctypes.c_float)
            checks.append(f"_Generic({member}, float: 1, default: 0) == {is_float}")
    lines = ["#include <stddef.h>", f'#include "{builds.FOLDER}/kernels.c"']
    lines += [f'_Static_assert({check}, "");' for check in checks]
    (tmp_path / "check.c").write_text("\n".join(lines))
    flags = ["-fsyntax-only", "-fopenmp", "-march=haswell", '-DSOURCE_HASH=""']
    assert len(kinds) == 9 and not subprocess.call(["gcc", *flags, tmp_path / "check.c"])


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
        limit, in_16_bits = kernels.build.largest_weight, kernels.build.adds_in_16_bits
        levels = torch.randint(-limit, limit + 1, weight.shape, dtype=torch.int8)
        scales = (0.5 + torch.rand(outputs)) / limit / inputs**0.5
        smoothing = torch.stack([0.5 + torch.rand(inputs), torch.randn(inputs)])

        def in_int8(x):
            x = torch.addcmul(smoothing[1], x, smoothing[0])
            unit = x.abs().amax(1, keepdim=True) / 127
            if in_16_bits:
                halves = F.pad(x, (0, -inputs % 64)).unflatten(1, (-1, 16, 2, 2))
                unit = unit.maximum(halves.norm(dim=(2, 4)).amax((1, 2))[:, None] / 178)
            return F.linear((x / unit).round() * unit, levels * scales[:, None], bias)

        return Linear.dense(levels, bias, scales, smoothing, in_16_bits), in_int8
    if kind == "fp32":
        return Linear.dense(weight, bias), lambda x: F.linear(x, weight, bias)
    rounded = weight.bfloat16()
    if kind == "by feature":
        return Linear.by_feature(weight, bias), lambda x: F.linear(x, rounded.float(), bias)
    return Linear.dense(rounded, bias), lambda x: F.linear(
        x.bfloat16().float(), rounded.float(), bias
    )


@pytest.mark.parametrize("kind", ["int8", "bf16", "fp32", "by feature"])
def test_fused_layers_of_random_shapes_equal_torch(kernels, kind, threads):
    if kind == "bf16" and not kernels.has_bf16:
        pytest.skip("this build has no bf16")
    rng = random.Random(1)
    torch.manual_seed(1)
    for rows in (1, 5, 33, 70, 201, 2, 47, 130):
        width, inner = rng.choice([7, 48, 64, 130]), rng.choice([9, 64, 200])
        gates, activation = rng.choice([1, 2]), rng.randrange(len(ACTIVATIONS))
        norms = [Norm(torch.randn(width), torch.randn(width), 1), None]
        norms += [Norm(torch.randn(width), torch.zeros(width), 1e-6, centres=False)]
        before, after = rng.sample(norms, 2)
        first, expand = layer_in(kernels, "fp32", width, gates * inner)
        second, contract = layer_in(kernels, kind, inner, width)
        states = 3 * torch.randn(rows, width)
        features = expand(before(states) if before else states)
        features = ACTIVATIONS[activation](features[:, :inner]) * (
            features[:, inner:] if gates == 2 else 1
        )
        expected = states + contract(features)
        expected = after(expected) if after else expected
        kernels.linear(PackedLinear(first, before, activation, second, after), states, states)
        # A few inputs lie so near a rounding boundary that the two may round them differently.
        errors = (states - expected).abs().amax(1) / expected.abs().amax(1)
        assert errors.median() < 1e-5 and errors.max() < (
            1e-2 if kind in ("int8", "bf16") else 1e-4
        )


def test_a_nan_stays_in_its_row(kernels):
    inputs = torch.randn(9, 70)
    inputs[4, 3] = torch.nan
    for kind in ("int8", "fp32", "by feature", *(["bf16"] if kernels.has_bf16 else [])):
        found = kernels.linear(PackedLinear(layer_in(kernels, kind, 70, 20)[0]), inputs)
        assert found.isnan().any(1).tolist() == [row == 4 for row in range(9)]


def test_a_row_does_not_depend_on_its_batch_or_the_threads(kernels, threads):
    first, second = layer_in(kernels, "int8", 70, 300)[0], layer_in(kernels, "int8", 300, 270)[0]
    layer, inputs = PackedLinear(first, second=second), torch.randn(400, 70)
    together = kernels.linear(layer, inputs)
    for count in (1, 7, 120):
        assert torch.equal(kernels.linear(layer, inputs[-count:]), together[-count:])


def test_log_probabilities_equal_a_softmax(kernels, threads, monkeypatch):
    monkeypatch.setattr(output_layer, "required_kernels", lambda: kernels)
    torch.manual_seed(0)
    layers, functions = zip(
        *(layer_in(kernels, "fp32", 20, n) for n in (128, 128, 37)), strict=True
    )
    output = output_layer.KernelOutputLayer([PackedLinear(each) for each in layers])
    states = 10 * torch.randn(210, 20)
    nodes, targets = torch.randint(210, [300]), torch.randint(293, [300])
    expected = torch.cat([function(states) for function in functions], 1).log_softmax(1)
    everything = output.log_probabilities(states)
    torch.testing.assert_close(everything, expected, atol=1e-4, rtol=1e-5)
    assert torch.equal(output(states, targets, nodes), everything[nodes, targets])
    for count in (1, 9, 293):
        values, words = output.likeliest(
            states, count, also := torch.randint(293, [210, count % 3])
        )
        assert torch.equal(values[:, :count], everything.topk(count).values)
        assert torch.equal(words[:, count:], also)
        assert torch.equal(values, everything.gather(1, words))


def test_of_equal_words_the_first_are_the_likeliest(kernels, threads, monkeypatch):
    monkeypatch.setattr(output_layer, "required_kernels", lambda: kernels)
    tile = PackedLinear(Linear.dense(torch.ones(64, 8), None))
    output = output_layer.KernelOutputLayer([tile] * 9)
    _, words = output.likeliest(torch.randn(2, 8), 70, torch.zeros(2, 0, dtype=torch.int64))
    assert words.tolist() == [list(range(70))] * 2


HEADS = Heads(3, 32, 0.3)


def attended(queries, keys_and_values, visible, bias):
    """Attention in torch, under a mask of all queries and keys."""
    distances = (bias.key_positions - bias.query_positions[:, None]).clamp(-bias.reach, bias.reach)
    mask = bias.table[:, distances + bias.reach].masked_fill(~visible, -torch.inf)
    heads = (x.view(-1, 3, 32).transpose(0, 1) for x in (queries, *keys_and_values.chunk(2, 1)))
    return F.scaled_dot_product_attention(*heads, mask, scale=0.3).transpose(0, 1).flatten(1)


@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_attention_equals_torch(kernels, encoding, threads):
    layout = tiny_reranker(encoding=encoding).layout
    inputs = layout.collate(layout.tokenize(LISTS[:4])).inputs
    packing = inputs.packing
    torch.manual_seed(0)
    projected = 2 * torch.randn(len(packing), 3 * 96)
    bias = DistanceBias(torch.randn(3, 9), inputs.positions, inputs.positions)
    found = KernelAttention(kernels, packing, bias)(projected, None, HEADS)
    visible = torch.block_diag(*(visibility(packing, i) for i in range(len(packing.lengths))))
    expected = attended(projected[:, :96], projected[:, 96:], visible, bias)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("beams", [[1], [8, 3, 37, 1]])
def test_attention_along_paths_and_to_sources_equals_torch(kernels, beams, threads):
    rng, beams, depth = np.random.default_rng(0), np.array(beams), 11
    torch.manual_seed(0)
    rows, slots = beams.sum(), 40 * depth
    own, stored = 2 * torch.randn(rows, 3 * 96), 2 * torch.randn(slots, 2 * 96)
    keys = rng.integers(0, np.linspace(1, 40, depth), (rows, depth)) * depth + np.arange(depth)
    bias = DistanceBias(
        torch.randn(3, 9), torch.full([rows], depth - 1), torch.arange(slots) % depth
    )
    visible = torch.zeros(rows, slots, dtype=bool).scatter(1, torch.from_numpy(keys), True)
    found = KernelAttention(kernels, Paths(beams, keys), bias)(own, stored, HEADS)
    torch.testing.assert_close(
        found, attended(own[:, :96], stored, visible, bias), atol=1e-4, rtol=0
    )

    starts, lengths = rng.integers(0, 300, len(beams)), rng.integers(1, 90, len(beams))
    offsets = np.arange(slots) - starts.repeat(beams)[:, None]
    visible = torch.from_numpy((offsets >= 0) & (offsets < lengths.repeat(beams)[:, None]))
    queries = own[:, :96].contiguous()
    found = KernelAttention(kernels, ToSources(beams, starts, lengths), None)(
        queries, stored, HEADS
    )
    expected = attended(queries, stored, visible, replace(bias, table=torch.zeros(3, 1)))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_what_the_kernels_would_run_past_is_refused(kernels):
    layer, rows = layer_in(kernels, "int8", 70, 20)[0], torch.randn(4, 70)
    short, one = Norm(torch.ones(20), torch.zeros(20), 1e-5), np.array([1])
    own, stored, pair = torch.randn(1, 96), torch.randn(5, 192), np.array([2])

    def attend(layout, own=own, stored=stored, bias=None):
        return KernelAttention(kernels, layout, bias)(own, stored, HEADS)

    few = DistanceBias(torch.zeros(3, 1), torch.arange(1), torch.arange(4))
    for call in (
        lambda: kernels.linear(PackedLinear(layer), rows[:, :60].contiguous()),
        lambda: kernels.linear(PackedLinear(layer), rows.bfloat16()),
        lambda: kernels.linear(PackedLinear(layer), rows.T.contiguous().T),
        lambda: kernels.linear(PackedLinear(layer), rows, torch.zeros(3, 20)),
        lambda: kernels.linear(PackedLinear(layer, before=short), rows),
        lambda: kernels.linear(PackedLinear(layer, second=layer), rows),
        lambda: kernels.linear(PackedLinear(replace(layer, outputs=200)), rows),
        lambda: kernels.linear(PackedLinear(replace(layer, scales=None)), rows),
        lambda: attend(Paths(one, np.array([[0, 5]]))),
        lambda: attend(Paths(one, np.array([[0, -1]]))),
        lambda: attend(Paths(one, np.array([[0, 4]])), bias=few),
        lambda: attend(ToSources(one, 3 * one, 3 * one)),
        lambda: attend(ToSources(one, -one, one)),
        lambda: attend(ToSources(pair, one, one)),
        lambda: attend(Packing(pair, 0 * pair, np.array([1, 0])), torch.randn(2, 288), None),
        lambda: attend(Packing.of_sequences([2]), torch.randn(2, 96), None),
    ):
        with pytest.raises(ValueError):
            call()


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
    """Each row of weights is also an input, with either sign, which gives the largest sums."""
    chosen("avx2")
    torch.manual_seed(0)
    rows = [torch.randn(50, 75) ** 3, torch.randn(50, 75).cumsum(1), torch.randn(50, 75).sign()]
    weight = torch.cat([*rows, torch.ones(1, 75), torch.eye(75) + torch.eye(75).roll(1, 1)])
    layer = quantize(weight, None, InputRange(torch.zeros(75), torch.ones(75)))
    layer = replace(layer, smoothing=torch.stack([torch.ones(75), torch.zeros(75)]))
    levels = layer.int8_weight().float()
    inputs = torch.cat([levels, -levels, levels.sign()])
    rounded = levels * layer.scales[: len(weight), None]
    errors = Int8Linear(layer)(inputs) - inputs @ rounded.T
    # An overflow would be about twice the product of the two norms.
    assert (errors.abs() < 0.02 * inputs.norm(dim=1)[:, None] * rounded.norm(dim=1)).all()
    assert levels.max() > 100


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
    assert network.encoder.encoder.stack().is_on_kernels == (name != "none")
    alone, together = (centred(RerankerScorer(network, n).score(LISTS)) for n in (1, 10_000))
    assert 0 < np.linalg.norm(together - expected) < 0.05 * np.linalg.norm(expected)
    if name != "none":
        np.testing.assert_allclose(alone, together, atol=1e-5)


def test_batches_in_threads_have_the_scores_of_one_thread(kernels, threads):
    network = tiny_reranker(config={"hidden_size": 48, "num_attention_heads": 3})
    set_precision(network, "int8")
    scorer = RerankerScorer(network, batch_tokens=1)
    expected = np.concatenate(scorer.score(LISTS))
    scorer.runs_in_threads = True
    np.testing.assert_allclose(np.concatenate(scorer.score(LISTS)), expected, atol=1e-6)


@pytest.mark.parametrize("architecture", ["t5", "mt5", "bart", "mbart", "marian", "m2m_100"])
def test_a_translator_on_the_kernels_has_the_stock_models_scores(tmp_path, architecture):
    """In float32, where any mistake shows. T5's distances reach past its last bucket."""
    changes = {"d_model": 32, "scale_embedding": True}
    if "t5" in architecture:
        changes |= {"d_kv": 16, "relative_attention_num_buckets": 8}
        changes |= {"relative_attention_max_distance": 6}
    spec = FeatureSpec("forward", save_word_translator(tmp_path, architecture, **changes))
    scorer = load_feature(spec, ScoringOptions("cpu", "fp32"))
    scorer.network.engine = scorer.network.engine.on_kernels(even_in_fp32=True)
    assert scorer.network.engine.is_on_kernels
    found = scorer.score(LISTS)
    np.testing.assert_array_equal(found[3], scorer.score(LISTS[3:4])[0])
    scorer.network.is_packed = False
    np.testing.assert_allclose(*map(np.concatenate, (found, scorer.score(LISTS))), atol=2e-3)


def test_a_float_layer_has_its_value_in_a_build_without_bf16(chosen):
    kernels, weight, inputs = chosen("avx2"), torch.randn(20, 70).bfloat16(), torch.randn(9, 70)
    found = kernels.linear(PackedLinear(packed_layer(Product(weight, None))), inputs)
    torch.testing.assert_close(found, inputs @ weight.float().T)


@pytest.mark.parametrize("moved", range(6))
def test_any_weight_may_move_to_shared_memory(kernels, moved):
    first, second = (layer_in(kernels, "fp32", 300, 300)[0] for _ in range(2))
    norm = Norm(torch.randn(300), torch.randn(300), 1e-5)
    layer, inputs = PackedLinear(first, second=second, after=norm), torch.randn(3, 300)
    kernels.linear(layer, inputs)
    layer.tensors()[moved].share_memory_().zero_()
    assert torch.equal(kernels.linear(layer, inputs), kernels.linear(replace(layer), inputs))


def test_a_precision_is_measured_on_the_model_that_will_run(tmp_path, monkeypatch):
    """The kernels round a sparse product's weights to bf16, and torch does not."""
    measured, error = [], lower_precision._error

    def record(score, *rest):
        measured.append(score(LISTS))
        return error(score, *rest)

    monkeypatch.setattr(lower_precision, "_error", record)
    folder = save_word_translator(tmp_path, d_model=32, d_kv=16, d_ff=80)
    scorer = load_feature(FeatureSpec("forward", folder), ScoringOptions("cpu", "int8"))
    assert scorer.network.engine.is_on_kernels
    np.testing.assert_array_equal(*map(np.concatenate, (measured[-1], scorer.score(LISTS))))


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
