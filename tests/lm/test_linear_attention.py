"""The chunked form against the formula as a plain loop."""

import random

import pytest
import torch

from fairseq_ext.models.lm.linearized import attention as linear_attention
from fairseq_ext.models.lm.linearized.attention import LinearAttention
from tests.lm.formula import attend_by_loop
from tests.support import DEVICES

SCALING = 0.4


def problem(feature_map, window, length, gate="head"):
    torch.manual_seed(0)
    attention = LinearAttention(4, 6, feature_map, window, gate)
    for parameter in attention.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    inputs = [torch.randn(3, heads, length, 6, requires_grad=True) for heads in (4, 2, 2)]
    is_token = torch.ones(3, length, dtype=torch.bool)
    is_token[1, : length // 2] = is_token[2, length - length // 3 :] = False
    return attention, inputs, is_token


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [1, 4, 5, 13])
@pytest.mark.parametrize(
    ("feature_map", "window", "gate"),
    [
        *(("hedgehog", window, "head") for window in (0, 1, 3, 4, 5, 20)),
        *(("hedgehog", window, "query") for window in (0, 1, 5)),
        ("t2r", 0, "head"),
        ("t2r", 4, "head"),
        ("none", 3, "head"),
    ],
)
def test_all_forms_agree(monkeypatch, feature_map, window, gate, length, device):
    monkeypatch.setattr(linear_attention, "CHUNK_TOKENS", 4)
    attention, inputs, is_token = problem(feature_map, window, length, gate)
    expected, weights = attend_by_loop(attention, *inputs, is_token, SCALING)
    leaves = [*inputs, *attention.parameters()]
    gradients = torch.autograd.grad(expected.square().sum(), leaves, materialize_grads=True)

    attention, is_token = attention.to(device), is_token.to(device)
    query, key, value = (part.to(device) for part in inputs)
    real = is_token[:, None, :, None]
    chunked = attention(query, key, value, is_token, SCALING)
    assert chunked.isfinite().all()
    close = {"check_device": False, "atol": 2e-5, "rtol": 1e-4}
    torch.testing.assert_close(chunked * real, expected, **close)
    found = torch.autograd.grad((chunked * real).square().sum(), [*inputs, *attention.parameters()])
    torch.testing.assert_close(found, gradients, **close | {"atol": 1e-3})
    torch.testing.assert_close(
        attention.weights(query, key, is_token, SCALING) * real, weights, **close
    )

    for cuts in (range(1, length), sorted(random.Random(0).sample(range(1, length), length // 4))):
        memory, outputs = None, []
        pieces = [part.tensor_split(list(cuts), dim=2) for part in (query, key, value)]
        for step in zip(*pieces, is_token.tensor_split(list(cuts), dim=1), strict=True):
            output, memory = attention.step(*step, SCALING, memory)
            outputs.append(output)
        torch.testing.assert_close(torch.cat(outputs, dim=2) * real, expected, **close)


def test_what_training_keeps_grows_linearly():
    def saved_elements(length):
        attention, inputs, is_token = problem("hedgehog", 64, length)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            attention(*inputs, is_token, SCALING)
        return sum(sizes)

    assert saved_elements(2048) <= 4.05 * saved_elements(512)


def test_sums_do_not_overflow_in_fp16():
    attention, (query, key, _), is_token = problem("t2r", 8, 600)
    value = torch.full_like(key, 500).half()
    output, memory = attention.half().step(query.half(), key.half(), value, is_token, SCALING, None)
    assert memory.sums.max() > torch.finfo(torch.float16).max
    assert output.dtype == torch.float16 and (output[0] == 500).all()
