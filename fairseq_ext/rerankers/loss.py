"""The KL loss of DrNMT, computed in float32 and given in nats."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def kl_reranking_loss(
    scores: Tensor, quality: Tensor, sizes: Sequence[int], *, minmax: bool, temperature: float
) -> Tensor:
    """KL(softmax(quality / temperature) || softmax(scores)), summed over lists.

    `scores` and `quality` are [hypotheses], list after list; higher is better in both.
    """

    def rows(values: Tensor) -> Tensor:  # [lists, longest list]
        return pad_sequence(list(values.split(list(sizes))), batch_first=True)

    is_padding = ~rows(torch.ones_like(scores, dtype=torch.bool))
    quality = rows(quality.float())
    if minmax:
        low = quality.masked_fill(is_padding, torch.inf).amin(dim=1, keepdim=True)
        high = quality.masked_fill(is_padding, -torch.inf).amax(dim=1, keepdim=True)
        quality = (quality - low) / (high - low + torch.finfo(torch.float32).eps)

    target = (quality / temperature).masked_fill(is_padding, -torch.inf).softmax(dim=1)
    log_model = rows(scores.float()).masked_fill(is_padding, -torch.inf).log_softmax(dim=1)
    # xlogy gives 0 for a target that underflowed to 0, where p * log p would give NaN.
    return (torch.xlogy(target, target) - target * log_model.masked_fill(is_padding, 0)).sum()
