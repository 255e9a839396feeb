"""The output layer of every model: log-probabilities of targets, without all logits at once."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fairseq_ext.engine.int8.linear import Int8Linear
from fairseq_ext.engine.kernels.backend import packed_layer
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.engine.kernels.output_layer import KernelOutputLayer
from fairseq_ext.engine.kernels.weights import PackedLinear
from fairseq_ext.engine.linear import Product, Slot, int8_products, is_plain, linear, round_up_rows
from fairseq_ext.engine.memory import size_for

_TILE_WORDS, _TILE_WORDS_ON_A_GPU = 2048, 8192
_FEWEST_ROWS = 256  # With fewer, a product would spend its time on reading the weights.


class OutputLayer:
    """A view of `head`, which turns [rows, width] into [rows, words] of logits.

    A plain linear head is computed a tile of the vocabulary at a time, which stays in a CPU's
    cache. Any other, such as one with an adapter or a cap, is computed a few rows at a time.
    `bias` is added to a plain head's logits. With a `shortlist` of sorted ids, which holds the
    targets, its softmax is over those alone.
    """

    def __init__(
        self, head: Any, words: int, bias: Tensor | None = None, shortlist: Tensor | None = None
    ) -> None:
        self.head, self.words, self.shortlist = head, words, shortlist
        self.tiles, self.weight = nn.ModuleList(), head.weight if is_plain(head) else None
        if self.weight is None:
            return
        self.bias = head.bias if bias is None else bias.to(self.weight)
        if shortlist is not None:
            self.weight = self.weight[shortlist]
            self.bias = None if self.bias is None else self.bias[shortlist]
        self.step = _TILE_WORDS if self.weight.is_cpu else _TILE_WORDS_ON_A_GPU
        for first in range(0, len(self.weight), self.step):
            own = slice(first, first + self.step)
            tile_bias = None if self.bias is None else self.bias.detach()[own]
            self.tiles.append(Product(self.weight.detach()[own], tile_bias))

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def on_kernels(self) -> KernelOutputLayer:
        """Pack the tiles for the kernels, in the precision that they have now."""
        return KernelOutputLayer([PackedLinear(packed_layer(tile)) for tile in self.tiles])

    def slots(self) -> list[Slot]:
        return [Slot(self.tiles, str(number)) for number in range(len(self.tiles))]

    def __call__(self, states: Tensor, targets: Tensor, nodes: Tensor) -> Tensor:
        """log P(targets[i] | states[nodes[i]]), in float32."""
        is_int8 = self.tiles and all(isinstance(tile, Int8Linear) for tile in self.tiles)
        if is_int8 and load_kernels():
            return self.on_kernels()(states, targets, nodes)
        return self._predict(states, targets, nodes, hits=False)[0]

    def log_probabilities(self, states: Tensor) -> Tensor:
        """[rows, width] -> [rows, words], in float32"""
        if self.weight is None:
            logits = self.head(states.to(self.head.weight.dtype))
        else:
            logits = torch.cat([tile(states) for tile in self.tiles], dim=1)
        return logits.log_softmax(1, dtype=torch.float32)

    def likeliest(self, states: Tensor, count: int, also: Tensor) -> tuple[Tensor, Tensor]:
        """Return the highest log-probabilities of each row in their order, and their words.

        `count` of them are followed by the words in `also`, which is [rows, any].
        """
        log_probabilities = self.log_probabilities(states)
        words = torch.cat([log_probabilities.topk(count).indices, also], 1)
        return log_probabilities.gather(1, words), words

    def loss(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy of a target for each state, and how many were the likeliest."""
        nodes = torch.arange(len(states), device=states.device)
        log_probabilities, hits = self._predict(states, targets, nodes, hits=True)
        return -log_probabilities.sum(), hits.sum()

    def _predict(self, states: Tensor, targets: Tensor, nodes: Tensor, *, hits: bool) -> Any:
        if self.weight is None:
            return self._by_rows(states, targets, nodes, hits)
        if self.shortlist is not None:
            targets = torch.searchsorted(self.shortlist, targets)
        states = round_up_rows(states.to(self.weight.dtype))
        options = (self, torch.is_grad_enabled(), hits)
        return _ByTiles.apply(states, self.weight, self.bias, nodes, targets, *options)

    def _by_rows(self, states: Tensor, targets: Tensor, nodes: Tensor, hits: bool) -> Any:
        def predict(chunk: Tensor, first: int) -> tuple[Tensor, Tensor]:
            logits = self.head(chunk)
            rows = (nodes - first).clamp(0, len(chunk) - 1)
            is_here = rows + first == nodes
            found = logits.float().log_softmax(1)[rows, targets].where(is_here, 0.0)
            return found, is_here & (logits.argmax(1)[rows] == targets) if hits else is_here

        # Under a checkpoint, the backward pass makes the logits again.
        run = partial(checkpoint, predict, use_reentrant=False)
        step = rows_at_once(states.device, self.words)
        parts = [run(chunk, number * step) for number, chunk in enumerate(states.split(step))]
        values, found = (torch.stack(each) for each in zip(*parts, strict=True))
        return values.sum(0), found.any(0)


def rows_at_once(device: torch.device, words: int) -> int:
    """How many tokens may have all their logits at a time."""
    return max(_FEWEST_ROWS, size_for(device, on_cpu=0, for_each_gib=1 << 23) // words)


class _ByTiles(torch.autograd.Function):
    """A running logsumexp over the tiles. Beside it runs the expected output embedding, which is
    all that the states' gradient needs: only a head that learns makes its logits twice.

    `int8_products` would round a frozen head the same way in every update, which biases training.
    """

    @staticmethod
    @int8_products(False)
    def forward(ctx: Any, states: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Any]:
        _, nodes, targets, layer, is_learning, counts_hits = rest
        picked = torch.zeros_like(nodes, dtype=torch.float32)
        normalizer = torch.full((len(states), 1), -torch.inf, device=states.device)
        expected = torch.zeros_like(states, dtype=torch.float32) if is_learning else None
        peaks, ties = [], []
        for number, tile in enumerate(layer.tiles):
            logits = tile(states).float()
            # From the same logits as the normalizer, so that their rounding errors cancel.
            found = logits[nodes, (targets % layer.step).clamp_(max=logits.shape[1] - 1)]
            picked = torch.where(targets // layer.step == number, found, picked)
            peaks.append(peak := logits.amax(1, keepdim=True))
            odds = _exp_(logits.sub_(peak))
            if counts_hits:  # This does without argmax, which is slow on a CPU.
                ties.append(odds.floor().sum(1, keepdim=True))
            before, own = normalizer, odds.sum(1, keepdim=True).log_().add_(peak)
            normalizer = torch.logaddexp(before, own)
            if expected is not None:
                shares = odds.mul_((peak - normalizer).exp()).to(weight.dtype)
                expected.mul_((before - normalizer).exp()).add_(linear(shares, tile.weight.T))
        ctx.tiles = layer.tiles
        ctx.save_for_backward(states, weight, nodes, targets, normalizer, expected)
        hits = None
        if counts_hits:
            leads = picked[:, None] - torch.cat(peaks, 1)[nodes]  # [targets, tiles]
            hits = (leads >= 0).all(1) & ((torch.cat(ties, 1)[nodes] * (leads == 0)).sum(1) == 1)
        return picked - normalizer[nodes, 0], hits

    @staticmethod
    @int8_products(False)
    def backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
        states, weight, nodes, targets, normalizer, expected = ctx.saved_tensors
        by_node = torch.zeros_like(normalizer).index_add_(0, nodes, gradient[:, None])
        for_states = (-by_node * expected).index_add_(0, nodes, gradient[:, None] * weight[targets])
        for_weight = for_bias = None
        if any(ctx.needs_input_grad[1:3]):
            weighted, rows, biases = (-by_node * states).to(weight.dtype), [], []
            for tile in ctx.tiles:
                probabilities = _exp_(tile(states).float().sub_(normalizer))
                rows.append(linear(probabilities.T.to(weight.dtype), weighted.T))
                biases.append(-by_node[:, 0] @ probabilities)
            own = (gradient[:, None] * states[nodes]).to(weight.dtype)
            for_weight = torch.cat(rows).index_add_(0, targets, own)
            if ctx.needs_input_grad[2]:
                for_bias = torch.cat(biases).index_add_(0, targets, gradient).to(weight.dtype)
        return for_states.to(states.dtype), for_weight, for_bias, None, None, None, None, None


def _exp_(values: Tensor) -> Tensor:
    """Exponentiate in place, with a floor, because a CPU multiplies denormal numbers slowly.

    On AMD CPUs, torch's exp2 is several times faster than its exp.
    """
    return values.mul_(math.log2(math.e)).clamp_(min=-60).exp2_()
