"""Lower precisions against float32, and the compiled int8 kernels against torch."""

import logging

import numpy as np
import pytest
import torch

from fairseq_ext import InputError
from fairseq_ext.engine.int8.compiled import CompiledStack
from fairseq_ext.engine.int8.kernels import Quantized, Sums, load_kernels
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear, record_input_ranges
from fairseq_ext.engine.int8.products import has_vnni
from fairseq_ext.engine.precision import fast_precisions, resolve_device
from fairseq_ext.models.scorer import RerankerScorer
from tests.support import (
    DEVICES,
    finish,
    random_lists,
    set_precision,
    start,
    tiny_reranker,
    visibility,
)

LISTS = random_lists(30, max_size=20)
needs_int8 = pytest.mark.skipif(
    "int8" not in fast_precisions(torch.device("cpu")), reason="this CPU has no int8 product"
)


@pytest.fixture
def kernels(monkeypatch):
    """Without VNNI they are only slow: torch then multiplies in a plain loop."""
    if torch.cpu.get_capabilities().get("avx512_f") and not has_vnni():
        pytest.skip("this CPU's int8 product overflows")
    for module in ("linear", "compiled"):
        monkeypatch.setattr(f"fairseq_ext.engine.int8.{module}.has_vnni", lambda: True)
    monkeypatch.setattr("fairseq_ext.engine.int8.linear.largest_weight", lambda: 127)
    return load_kernels(8) or pytest.skip("the kernels need a compiler")


def scores(network, batch_tokens=None):
    rows = RerankerScorer(network, batch_tokens).score(LISTS)
    return np.concatenate([row - row.mean() for row in rows])


def noise(network, precision, fused=True):
    expected = scores(network)
    assert set_precision(network, precision, fused=fused) == precision
    return np.linalg.norm(scores(network) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 0.01), ("bf16", 0.05)])
def test_floating_point_formats_stay_near_fp32(precision, limit, fused, device):
    assert noise(tiny_reranker().to(device), precision, fused) < limit


@needs_int8
@pytest.mark.parametrize("encoding", ["tree", "pair"])
@pytest.mark.parametrize("shape", [{}, {"hidden_size": 96, "num_attention_heads": 12}])
def test_compiled_int8_stays_near_fp32_in_any_batch(encoding, shape, kernels):
    network = tiny_reranker(config=shape | {"initializer_range": 0.1}, encoding=encoding)
    assert 0 < noise(network, "int8") < 0.05
    assert isinstance(network.encoder.encoder.stack(), CompiledStack)
    np.testing.assert_allclose(scores(network, 1), scores(network, 10_000), atol=1e-5)


@needs_int8
@pytest.mark.parametrize(
    ("config", "fused"),
    [({}, False), ({"hidden_act": "relu"}, True), ({"num_attention_heads": 2}, True)],
)
def test_int8_works_where_the_kernels_do_not_apply(config, fused):
    network = tiny_reranker(config=config | {"initializer_range": 0.1})
    assert 0 < noise(network, "int8", fused) < 0.05
    assert not fused or not isinstance(network.encoder.encoder.stack(), CompiledStack)


@needs_int8
def test_int8_works_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr("fairseq_ext.engine.int8.compiled.load_kernels", load_kernels.__wrapped__)
    network = tiny_reranker(config={"initializer_range": 0.1})
    assert 0 < noise(network, "int8") < 0.05
    assert not isinstance(network.encoder.encoder.stack(), CompiledStack)


def as_product(values):
    """Tensors that dequantize to the values, and the product that points at them."""
    rows, columns = values.shape
    tensors = (
        (values * 2**20).round().int(),
        torch.full([rows], 2.0**-10),
        torch.full([columns], 2.0**-10),
        torch.zeros(columns),
    )
    return tensors, Sums.of(*tensors)


def test_the_gelu_kernel_equals_torch(kernels):
    # A row of one value has no rounding error: that value sets the scale.
    inputs = torch.cat([torch.linspace(-9, 9, 999), torch.tensor([-1000, 1000])])[:, None]
    _keep, product = as_product(inputs)
    values, scales = torch.empty(len(inputs), dtype=torch.int8), torch.empty(len(inputs))
    kernels.call(
        "gelu", product, torch.tensor([1.0, 0.0]), Quantized(values.data_ptr(), scales.data_ptr())
    )
    expected = torch.nn.functional.gelu(inputs[:, 0])
    torch.testing.assert_close(values * scales, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_the_attention_kernel_equals_torch(encoding, kernels):
    layout = tiny_reranker(encoding=encoding).layout
    packing = layout.collate(layout.tokenize(LISTS[:4])).passes[0].packing
    torch.manual_seed(0)
    qkv = 2 * torch.randn(len(packing), 3, 2, 2, 4, 4)  # Groups, vectors, heads, dimensions.
    _keep, product = as_product(qkv.flatten(1))
    arrays = map(
        torch.from_numpy, (packing.starts, packing.lengths, packing.stems, packing.parents)
    )
    longest, found = int(packing.lengths.max()), torch.empty(len(packing), 2, 2, 4, 4)
    scratch = torch.empty(2 * longest * 80)
    kernels.call("attend", product, len(packing.lengths), *arrays, longest, scratch, 2, found)

    def by_head(tensor):
        return tensor.permute(1, 3, 0, 2, 4).reshape(8, len(packing), 8)

    sequences = range(len(packing.lengths))
    visible = torch.block_diag(*(visibility(packing, i) for i in sequences))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *map(by_head, qkv.unbind(1)), visible, scale=np.log(2)
    )
    torch.testing.assert_close(by_head(found), expected, atol=5e-4, rtol=0)


@needs_int8
def test_smoothing_keeps_an_outlying_dimension_from_drowning_the_rest():
    torch.manual_seed(0)
    inputs, weight = torch.randn(50, 64), torch.randn(32, 64)
    inputs[:, 0] *= 100
    inputs[:, 1] += 300
    layer = torch.nn.Identity()
    ranges = (
        InputRange(torch.zeros(64), weight.abs().amax(0)),
        *record_input_ranges([layer], lambda: layer(inputs)).values(),
    )
    plain, smoothed = (
        (Int8Linear(weight, None, each)(inputs) - inputs @ weight.T).norm() for each in ranges
    )
    assert smoothed < plain / 2


ON_AVX2 = """
import torch
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear
from fairseq_ext.engine.int8.products import has_vnni, largest_weight

torch.manual_seed(0)
# Nearly every number is at its limit, and with one sign, which is what saturates 16 bits.
inputs, weight = 1 - torch.rand(300, 256) / 50, 1 - torch.rand(40, 256) / 50
for sign in (1, -1):
    found = Int8Linear(sign * weight, None, InputRange(torch.zeros(256), torch.ones(256)))(inputs)
    torch.testing.assert_close(found, sign * inputs @ weight.T, rtol=0.003, atol=0)
print(has_vnni(), largest_weight())
"""


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="this CPU has no AVX2")
def test_int8_on_avx2_does_not_saturate():
    held = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "CC": "no-such-compiler"}
    assert finish(start("python", "-c", ON_AVX2, environment=held)).stdout == "False 63\n"


@needs_int8
@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_an_encoder_on_the_portable_product_stays_near_fp32(encoding, monkeypatch):
    for module in ("linear", "compiled"):
        monkeypatch.setattr(f"fairseq_ext.engine.int8.{module}.has_vnni", lambda: False)
    monkeypatch.setattr("fairseq_ext.engine.int8.linear.largest_weight", lambda: 63)
    network = tiny_reranker(config={"initializer_range": 0.1}, encoding=encoding)
    assert 0 < noise(network, "int8") < 0.05


def test_auto_takes_the_first_precision_that_is_accurate(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(
        "fairseq_ext.engine.lower_precision.fast_precisions", lambda _: ["fp16", "bf16", "fp32"]
    )
    assert set_precision(tiny_reranker(), "auto", fused=True) == "fp16"

    network = tiny_reranker()
    network.encoder.encoder.layer[0].output.dense.weight.data *= 1e6  # Beyond the range of fp16.
    expected = scores(network)
    assert set_precision(network, "auto", fused=True) == "bf16"
    assert "fp16" in caplog.text
    assert np.corrcoef(scores(network), expected)[0, 1] > 0.99


def test_what_the_hardware_lacks_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr("fairseq_ext.engine.precision.largest_weight", lambda: 0)
    assert set_precision(tiny_reranker(), "auto", fused=True) == "fp32"
    assert set_precision(tiny_reranker(), "int8") == "fp32" and "no int8 product" in caplog.text
    for name in ("cuda:99", "gpu"):
        with pytest.raises(InputError, match=f"the device {name} is not available"):
            resolve_device(name)
