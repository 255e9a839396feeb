"""A linear output layer that gives log-probabilities and never holds all its logits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_ext.engine.onednn_product import linear

_TILE_WORDS = 2048


class _PartOfHead(NamedTuple):
    weight: Tensor


class Tile(nn.Module):
    """The logits of a stretch of the vocabulary. Its weights are a view of the model's own."""

    def __init__(self, head: nn.Linear | _PartOfHead, bias: Tensor | None, words: slice) -> None:
        super().__init__()
        self._head, self._bias, self._words = (head,), bias, words

    @property
    def weight(self) -> Tensor:
        return self._head[0].weight[self._words]

    @property
    def bias(self) -> Tensor | None:
        return None if self._bias is None else self._bias[self._words].to(self.weight)

    def forward(self, states: Tensor) -> Tensor:
        return linear(states, self.weight, self.bias)


class OutputLayer(nn.Module):
    """`bias` is a constant. Scoring may replace the tiles by ones of a lower precision."""

    def __init__(self, head: nn.Linear, bias: Tensor | None) -> None:
        super().__init__()
        self._head = (head,)  # In a tuple, so that it is not taken for a layer to replace.
        self._bias, self.tiles = bias, _tiles(head, bias)

    def forward(
        self, states: Tensor, nodes: Tensor, targets: Tensor, shortlist: Tensor | None = None
    ) -> Tensor:
        """log P(targets[i] | states[nodes[i]]) in float32. `states` is [nodes, width].

        With a `shortlist` of sorted ids, which holds the targets, the softmax is over those alone.
        """
        weight: Tensor = self._head[0].weight
        tiles = self.tiles
        if shortlist is not None:
            bias = None if self._bias is None else self._bias.to(weight)[shortlist]
            weight, targets = weight[shortlist], torch.searchsorted(shortlist, targets)
            tiles = _tiles(_PartOfHead(weight), bias)
        arguments = (weight, nodes, targets, tiles, torch.is_grad_enabled())
        return _LogProbabilities.apply(states.to(weight.dtype), *arguments)


def _tiles(head: nn.Linear | _PartOfHead, bias: Tensor | None) -> nn.ModuleList:
    firsts = range(0, len(head.weight), _TILE_WORDS)
    return nn.ModuleList(Tile(head, bias, slice(i, i + _TILE_WORDS)) for i in firsts)


class _LogProbabilities(torch.autograd.Function):
    """A running logsumexp over the tiles. Beside it runs the expected output embedding, which is
    all that the states' gradient needs: only a head that learns makes its logits twice.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, *rest: Any) -> Tensor:
        nodes, targets, ctx.tiles, is_learning = rest
        picked = torch.zeros_like(nodes, dtype=torch.float32)
        normalizer = torch.full((len(states), 1), -torch.inf, device=states.device)
        expected = torch.zeros_like(states, dtype=torch.float32) if is_learning else None
        for number, tile in enumerate(ctx.tiles):
            logits = tile(states).float()
            # From the same logits as the normalizer, so that their rounding errors cancel.
            found = logits[nodes, (targets % _TILE_WORDS).clamp_(max=logits.shape[1] - 1)]
            picked = torch.where(targets // _TILE_WORDS == number, found, picked)
            largest = logits.amax(1, keepdim=True)
            odds = _exp_(logits.sub_(largest))
            before, own = normalizer, odds.sum(1, keepdim=True).log_().add_(largest)
            normalizer = torch.logaddexp(before, own)
            if expected is not None:
                part = linear(
                    odds.mul_((largest - normalizer).exp()).to(weight.dtype), tile.weight.T
                )
                expected.mul_((before - normalizer).exp()).add_(part)
        ctx.save_for_backward(states, weight, nodes, targets, normalizer, expected)
        return picked - normalizer[nodes, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, nodes, targets, normalizer, expected = ctx.saved_tensors
        gradient = gradient[:, None]
        by_node = torch.zeros_like(normalizer).index_add_(0, nodes, gradient)
        for_states = (-by_node * expected).index_add_(0, nodes, gradient * weight[targets])
        for_weight = None
        if ctx.needs_input_grad[1]:
            weighted = (-by_node * states).to(weight.dtype)
            probabilities = (_exp_(tile(states).float().sub_(normalizer)) for tile in ctx.tiles)
            for_weight = torch.cat([part.T.to(weight.dtype) @ weighted for part in probabilities])
            for_weight.index_add_(0, targets, (gradient * states[nodes]).to(weight.dtype))
        return for_states.to(states.dtype), for_weight, None, None, None, None


def _exp_(values: Tensor) -> Tensor:
    """In place. Far smaller results would be denormal numbers, which a CPU multiplies slowly."""
    return values.mul_(math.log2(math.e)).clamp_(min=-60).exp2_()
