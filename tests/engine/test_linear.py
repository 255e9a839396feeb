import pytest
import torch
import torch.nn.functional as F

from fairseq_ext.engine import linear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("rows", [1, 7, 130])
@pytest.mark.parametrize("learning", [(0, 1, 2), (0,), (1, 2)])
@pytest.mark.parametrize("reduce", [torch.sum, torch.norm])  # A sum's gradient has no strides.
def test_onednn_gives_the_values_and_gradients_of_torch(monkeypatch, rows, learning, reduce):
    monkeypatch.setattr(linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "MIN_PRODUCTS", 0)
    monkeypatch.setattr(linear, "ROW_MULTIPLE", 1)
    torch.manual_seed(0)
    operands = [torch.randn(rows, 50)[:, :48], torch.randn(33, 48), torch.randn(33)]
    leaves = [operands[index].requires_grad_() for index in learning]
    found, expected = linear.linear(*operands), F.linear(*operands)
    assert "_Linear" in found.grad_fn.name()
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(reduce(output), leaves) for output in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)
