import pytest
import torch
import torch.nn.functional as F

from fairseq_ext.engine import cross_entropy as module
from fairseq_ext.engine.cross_entropy import cross_entropy
from tests.support import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("rows", "classes", "spread"), [(0, 5, 1), (9, 2, 1), (23, 50, 3), (7, 9, 1e4)]
)
def test_loss_and_gradient_equal_torchs(monkeypatch, device, dtype, rows, classes, spread):
    monkeypatch.setattr(module, "_CPU_CHUNK", 200)
    torch.manual_seed(rows)
    logits = (torch.randn(rows, classes) * spread).to(device, dtype).requires_grad_()
    targets = torch.randint(classes, (rows,), device=device)
    targets[::2] = logits[::2].argmax(dim=1)

    loss, correct = cross_entropy(logits, targets)
    expected = F.cross_entropy(logits.float(), targets, reduction="sum")
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(8 * x, logits) for x in (loss, expected)))
    best = logits.topk(2)
    is_clear = best.values[:, 0] > best.values[:, 1]
    assert correct == (is_clear & (best.indices[:, 0] == targets)).sum()


def test_class_0_counts_and_a_tie_is_no_success():
    loss, correct = cross_entropy(torch.zeros(3, 4), torch.tensor([0, 0, 0]))
    assert (loss.exp().item(), correct) == (pytest.approx(4**3), 0)
