import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fairseq_ext.engine import output_layer
from tests.support import DEVICES


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_equal_those_of_a_whole_softmax(monkeypatch, seed):
    torch.manual_seed(seed)
    words, rows, picks, tile = (int(torch.randint(1, limit, ())) for limit in (60, 9, 30, 20))
    monkeypatch.setattr(output_layer, "_TILE_WORDS", tile)
    monkeypatch.setattr(output_layer, "_FEWEST_ROWS", 3)
    head, bias = (
        nn.Linear(8, words, bias=False),
        torch.randn(words) if seed % 2 and seed < 8 else None,
    )
    states = (torch.randn(rows, 8) * (1, 30, 300)[seed % 3]).requires_grad_()
    nodes, targets = torch.randint(rows, (picks,)), torch.randint(words, (picks,))

    found = output_layer.OutputLayer(head if seed < 8 else head.forward, words, bias)(
        states, targets, nodes
    )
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
        layer = output_layer.OutputLayer(head, 50_000)
        layer(states, torch.arange(64), torch.arange(64)).sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 64 * 50_000 * 4 / 10


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(
    ("rows", "words", "spread"), [(0, 5, 1), (9, 2, 1), (23, 50, 3), (7, 9, 1e3)]
)
def test_the_loss_its_gradients_and_the_hits_equal_torchs(
    monkeypatch, device, is_plain, rows, words, spread
):
    monkeypatch.setattr(output_layer, "_TILE_WORDS", 7)
    torch.manual_seed(rows)
    head = nn.Linear(8, words, device=device)
    states = (torch.randn(rows, 8, device=device) * spread).requires_grad_()
    targets = torch.randint(words, (rows,), device=device)
    targets[::2] = head(states)[::2].argmax(dim=1)

    loss, hits = output_layer.OutputLayer(head if is_plain else head.forward, words).loss(
        states, targets
    )
    expected = F.cross_entropy(head(states), targets, reduction="sum")
    torch.testing.assert_close(loss, expected, atol=1e-3, rtol=1e-5)
    inputs = (states, head.weight, head.bias)
    gradients = (torch.autograd.grad(8 * each, inputs) for each in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-3 * spread, rtol=1e-3)
    assert hits == (head(states).argmax(1) == targets).sum()


@pytest.mark.parametrize("tile", [1, 3, 4])
def test_a_tie_is_no_hit(monkeypatch, tile):
    monkeypatch.setattr(output_layer, "_TILE_WORDS", tile)
    layer = output_layer.OutputLayer(nn.Linear(2, 4, bias=False), 4)
    loss, hits = layer.loss(torch.zeros(3, 2), torch.tensor([0, 1, 3]))
    assert (loss.exp().item(), hits) == (pytest.approx(4**3), 0)
