import pytest
import torch
from torch import nn

from fairseq_ext.engine import output_layer


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_equal_those_of_a_whole_softmax(monkeypatch, seed):
    torch.manual_seed(seed)
    words, rows, picks, tile = (int(torch.randint(1, limit, ())) for limit in (60, 9, 30, 20))
    monkeypatch.setattr(output_layer, "_TILE_WORDS", tile)
    head, bias = nn.Linear(8, words, bias=False), torch.randn(words) if seed % 2 else None
    states = (torch.randn(rows, 8) * (1, 30, 300)[seed % 3]).requires_grad_()
    nodes, targets = torch.randint(rows, (picks,)), torch.randint(words, (picks,))

    found = output_layer.OutputLayer(head, bias)(states, nodes, targets)
    expected = (head(states) + (0 if bias is None else bias)).log_softmax(1)[nodes, targets]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn(picks)
    ours, theirs = (
        torch.autograd.grad(values, (states, head.weight), direction)
        for values in (found, expected)
    )
    for first, second in zip(ours, theirs, strict=True):
        assert (first - second).abs().max() <= 1e-4 * (1 + second.abs().max())


def test_no_tensor_holds_all_the_logits():
    head, states = nn.Linear(4, 50_000, bias=False), torch.randn(64, 4, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer = output_layer.OutputLayer(head, None)
        layer(states, torch.arange(64), torch.arange(64)).sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 64 * 50_000 * 4 / 10
