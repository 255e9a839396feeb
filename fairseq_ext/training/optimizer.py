"""The optimizer `fused_adam`: AdamW in one pass over the weights, with torch's own kernel."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from fairseq.optim import register_optimizer
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig


@dataclass
class FusedAdamConfig(FairseqAdamConfig):
    pass


@register_optimizer("fused_adam", dataclass=FusedAdamConfig)
class FusedAdam(FairseqAdam):
    """On a CPU, a step of fairseq's own Adam can take as long as the batch that it follows."""

    supports_flat_params = True

    def __init__(self, cfg: FusedAdamConfig, params: Iterable[torch.Tensor]) -> None:
        self.cfg = cfg
        self._optimizer = torch.optim.AdamW(params, **self.optimizer_config, fused=True)
