import math
import random

import pytest
import torch

from fairseq_ext.training.reranking.loss import kl_reranking_loss


def plain_loss(scores, quality, minmax, temperature):
    if minmax:
        low, high = min(quality), max(quality)
        quality = [(value - low) / (high - low + 2**-23) for value in quality]
    weights = [math.exp((value - max(quality)) / temperature) for value in quality]
    targets = [weight / sum(weights) for weight in weights]
    log_total = math.log(sum(map(math.exp, scores)))
    return sum(p * (math.log(p) - s + log_total) for p, s in zip(targets, scores, strict=True) if p)


def test_the_loss_equals_the_check_value():
    scores, quality = torch.tensor([0.2, -0.1, 0.4, 0]), torch.tensor([35.0, 20, 50, 20])
    loss = kl_reranking_loss(scores, quality, [4], minmax=True, temperature=0.5)
    assert loss.item() == pytest.approx(0.2005, abs=5e-5)


@pytest.mark.parametrize("seed", range(20))
def test_ragged_lists_sum_to_a_plain_loop(seed):
    rng = random.Random(seed)
    sizes = [rng.randint(1, 9) for _ in range(rng.randint(1, 6))]
    scores = [[rng.gauss(0, 3) for _ in range(size)] for size in sizes]
    quality = [[rng.choice([-20, 0, rng.uniform(-99, 99)]) for _ in range(size)] for size in sizes]
    minmax, temperature = seed % 2 == 0, rng.choice([0.1, 0.5, 10])
    loss = kl_reranking_loss(
        torch.tensor(sum(scores, [])),
        torch.tensor(sum(quality, []), dtype=torch.float64),
        sizes,
        minmax=minmax,
        temperature=temperature,
    )
    pairs = zip(scores, quality, strict=True)
    expected = sum(plain_loss(*pair, minmax, temperature) for pair in pairs)
    assert loss.item() == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("quality", "minmax", "expected"),
    [([7, 7, 7], True, 0), ([42], True, 0), ([42], False, 0), ([100, 10], False, math.log(2))],
    ids=["tie", "one item", "one item, raw", "underflow"],
)
def test_edge_cases_have_a_finite_loss_and_gradient(quality, minmax, expected, dtype):
    scores = torch.zeros(len(quality), dtype=dtype, requires_grad=True)
    loss = kl_reranking_loss(
        scores, torch.tensor(quality), [len(quality)], minmax=minmax, temperature=0.5
    )
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(expected, abs=1e-6)
    assert scores.grad.isfinite().all()
