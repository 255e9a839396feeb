from types import SimpleNamespace

import pytest
import torch

from fairseq_ext.training.optimizer import FusedAdam


@pytest.mark.parametrize("max_norm", [0, 0.1, 100])
@pytest.mark.parametrize("factor", [None, 0.25, torch.tensor(0.25)])
def test_fused_adam_averages_clips_and_steps_as_torch_does(max_norm, factor):
    torch.manual_seed(0)
    ours = [torch.randn(size, requires_grad=True) for size in (5, 40)]
    plain = [each.detach().clone().requires_grad_() for each in ours]
    # With so large an epsilon, a wrong scale does not cancel.
    cfg = SimpleNamespace(lr=[0.1], adam_betas="(0.9, 0.98)", adam_eps=1.0, weight_decay=0.01)
    fused, expected = FusedAdam(cfg, ours), torch.optim.AdamW(plain, 0.1, (0.9, 0.98), 1.0, 0.01)
    fused.multiply_grads(7)  # An update that was given up leaves nothing behind.
    for _ in range(3):
        fused.zero_grad()
        for own, other in zip(ours, plain, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad * (factor or 1)
        if factor:
            fused.multiply_grads(factor)
        norm = torch.nn.utils.clip_grad_norm_(plain, max_norm or torch.inf)
        torch.testing.assert_close(fused.clip_grad_norm(max_norm), norm)
        fused.step()
        expected.step()
        torch.testing.assert_close(ours, plain)
