"""The choice of a precision for translation and language models, on any CPU."""

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoModelForSeq2SeqLM

from fairseq_ext import FeatureSpec, ScoringOptions
from fairseq_ext.engine import lower_precision
from fairseq_ext.engine.int8 import linear
from fairseq_ext.features.spec import load_feature
from tests.lm.models import save_tiny_lm
from tests.support import random_lists
from tests.translation.models import save_translation_model

LISTS = random_lists(8, seed=1)


@pytest.fixture(autouse=True)
def every_precision(monkeypatch):
    monkeypatch.setattr(lower_precision, "fast_precisions", lambda _: ["int8", "bf16", "fp32"])
    monkeypatch.setitem(vars(lower_precision.LOG_PROBABILITIES), "narrowest", 0)
    if not linear.largest_weight():
        pytest.skip("this CPU has no int8 product")


def load(kind, folder, precision):
    return load_feature(FeatureSpec(kind, str(folder)), ScoringOptions("cpu", precision))


def error(scorer, exact):
    pairs = zip(scorer.score(LISTS), exact.score(LISTS), strict=True)
    return np.concatenate([a - b - (a - b).mean() for a, b in pairs]).std()


@pytest.mark.parametrize("has_compiler", [True, False])
@torch.no_grad()
def test_an_int8_layer_is_close_to_the_float_one_despite_an_outlier(monkeypatch, has_compiler):
    if not has_compiler:
        monkeypatch.setattr(linear, "load_kernels", lambda: None)
    torch.manual_seed(0)
    layer, inputs = nn.Linear(64, 40), torch.randn(3, 5, 64)
    inputs[..., 7] *= 100
    layer.weight.data[:, 7] /= 100
    ranges = linear.record_input_ranges([layer], lambda: layer(inputs))
    found = linear.Int8Linear(linear.quantize(layer.weight, layer.bias, ranges[layer]))(inputs)
    assert (found - layer(inputs)).norm() < 0.02 * layer(inputs).norm()


@pytest.mark.parametrize(("kind", "family"), [("forward", "t5"), ("lm", "llama"), ("lm", "gpt2")])
def test_int8_is_close_to_float32(tmp_path, kind, family):
    (save_tiny_lm if kind == "lm" else save_translation_model)(tmp_path, family)
    assert 0 < error(load(kind, tmp_path, "int8"), load(kind, tmp_path, "fp32")) < 0.5


def test_a_layer_with_outliers_stays_in_floats(tmp_path):
    folder = save_translation_model(tmp_path, "t5")
    config = AutoModelForSeq2SeqLM.from_pretrained(folder).config
    config.d_ff = 64
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config)
    model.shared.weight.data /= 4
    for block in (*model.encoder.block, *model.decoder.block):  # Huge features that nothing reads.
        block.layer[-1].DenseReluDense.wi.weight.data[:8] *= 1e3
        block.layer[-1].DenseReluDense.wo.weight.data[:, 8:] *= 3
        block.layer[-1].DenseReluDense.wo.weight.data[:, :8] *= 1e-3
        block.layer[-1].DenseReluDense.wi.weight.data[0] *= 1e9
        block.layer[-1].DenseReluDense.wo.weight.data[:, 0] = 0
    model.save_pretrained(folder)
    scorer = load("forward", folder, "auto")
    block = scorer.network.engine.decoder.stack.layers[-1].feed_forward
    assert isinstance(block.first, linear.Int8Linear)
    assert not isinstance(block.second, linear.Int8Linear)
    assert error(scorer, load("forward", folder, "fp32")) < 0.25


def test_auto_keeps_float32_where_nothing_else_is_close_enough(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(vars(lower_precision.LOG_PROBABILITIES), "limit", 0)
    folder = save_translation_model(tmp_path, "t5")
    exact = load("forward", folder, "fp32")
    assert error(load("forward", folder, "auto"), exact) == 0
    assert error(load("forward", folder, "int8"), exact) > 0 and "int8 moves this" in caplog.text
