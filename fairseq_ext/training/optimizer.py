"""The optimizer `fused_adam`: AdamW in one pass over the weights, with torch's own kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.optim import register_optimizer
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig


@dataclass
class FusedAdamConfig(FairseqAdamConfig):
    pass


@register_optimizer("fused_adam", dataclass=FusedAdamConfig)
class FusedAdam(FairseqAdam):
    """AdamW that also averages and clips the gradients in its one pass, on a CPU.

    There, a step of fairseq's own Adam can take as long as the batch that it follows.
    """

    supports_flat_params = True

    def __init__(self, cfg: FusedAdamConfig, params: Iterable[torch.Tensor]) -> None:
        self.cfg = cfg
        self._optimizer = torch.optim.AdamW(params, **self.optimizer_config, fused=True)
        self._factor: float | None = None  # What the gradients are yet to be multiplied by.

    def multiply_grads(self, c: float | torch.Tensor) -> None:
        # Sharding puts another optimizer in the place of torch's.
        if isinstance(self._optimizer, torch.optim.AdamW) and next(self.params).is_cpu:
            self._factor = float(c) * (1.0 if self._factor is None else self._factor)
        else:
            super().multiply_grads(c)

    def clip_grad_norm(
        self, max_norm: float, aggregate_norm_fn: Callable[..., Any] | None = None
    ) -> torch.Tensor:
        if self._factor is None:  # As under --amp, whose scaler steps torch's optimizer itself.
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        norm = self._factor * super().clip_grad_norm(0, aggregate_norm_fn)
        if 0 < max_norm < norm < torch.inf:
            self._factor *= max_norm / float(norm)
        return norm

    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        if self._factor is None:
            super().step(closure, scale, groups)
            return
        divisor, self._factor = torch.tensor(scale) / self._factor, None
        vars(self._optimizer)["grad_scale"] = divisor  # Where a `GradScaler` would put its own.
        try:
            super().step(closure, groups=groups)
        finally:
            del vars(self._optimizer)["grad_scale"]

    def zero_grad(self) -> None:
        self._factor = None
        super().zero_grad()
