"""Lower precisions against float32."""

import logging

import numpy as np
import pytest
import torch

from fairseq_ext import InputError
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear, quantize, record_input_ranges
from fairseq_ext.engine.precision import fast_precisions, resolve_device
from fairseq_ext.models.scorer import RerankerScorer
from tests.support import (
    DEVICES,
    random_lists,
    set_precision,
    tiny_reranker,
)

LISTS = random_lists(30, max_size=20)
needs_int8 = pytest.mark.skipif(
    "int8" not in fast_precisions(torch.device("cpu")), reason="this CPU has no int8 product"
)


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
@pytest.mark.parametrize(
    ("config", "fused"),
    [
        ({}, False),
        ({"hidden_size": 32, "num_attention_heads": 2, "hidden_act": "mish"}, True),
        ({"hidden_size": 24, "num_attention_heads": 2}, True),
    ],
)
def test_int8_works_where_the_kernels_do_not_apply(config, fused):
    network = tiny_reranker(config=config | {"initializer_range": 0.1})
    assert 0 < noise(network, "int8", fused) < 0.05
    assert not fused or not network.encoder.encoder.stack().is_on_kernels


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
        (Int8Linear(quantize(weight, None, each))(inputs) - inputs @ weight.T).norm()
        for each in ranges
    )
    assert smoothed < plain / 2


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
