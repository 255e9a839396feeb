"""The KL loss of DrNMT, computed in float32 and given in nats."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.transfer import on_device


def kl_reranking_loss(
    scores: Tensor, quality: Tensor, sizes: Sequence[int], *, minmax: bool, temperature: float
) -> Tensor:
    """KL(softmax(quality / temperature) || softmax(scores)), summed over lists.

    `scores` and `quality` are [hypotheses], list after list; higher is better in both.
    """
    is_hypothesis = np.arange(max(sizes)) < np.array(sizes)[:, None]
    is_padding = on_device(~is_hypothesis, scores.device)
    slots = on_device((is_hypothesis.cumsum() - 1).clip(min=0), scores.device)

    def rows(values: Tensor) -> Tensor:  # [lists, longest list]
        return values.index_select(0, slots).view_as(is_padding)

    quality = rows(quality.float())
    if minmax:
        low = quality.masked_fill(is_padding, torch.inf).amin(dim=1, keepdim=True)
        high = quality.masked_fill(is_padding, -torch.inf).amax(dim=1, keepdim=True)
        quality = (quality - low) / (high - low + torch.finfo(torch.float32).eps)

    target = (quality / temperature).masked_fill(is_padding, -torch.inf).softmax(dim=1)
    log_model = rows(scores.float()).masked_fill(is_padding, -torch.inf).log_softmax(dim=1)
    # xlogy gives 0 for a target that underflowed to 0, where p * log p would give NaN.
    return (torch.xlogy(target, target) - target * log_model.masked_fill(is_padding, 0)).sum()
