"""A stack of int8 layers, with our kernels in C between oneDNN's products."""

import math
from typing import Any

import torch
from torch import Tensor
from transformers.activations import GELUActivation

from fairseq_ext.engine.int8.kernels import Kernels, Quantized, Sums, load_kernels
from fairseq_ext.engine.int8.linear import Int8Linear
from fairseq_ext.engine.int8.products import has_vnni
from fairseq_ext.engine.layers import AttentionBlock, Layer, Observer, Stack
from fairseq_ext.engine.packing import Packing


def with_kernels(stack: Stack) -> "Stack | CompiledStack":
    """The same stack on the kernels, if they compile here and suit its layers."""
    if not (all(map(_suits_kernels, stack.layers)) and has_vnni()):
        return stack
    kernels = load_kernels(stack.layers[0].sublayers[0].body.size)
    return CompiledStack(stack, kernels) if kernels else stack


def _suits_kernels(layer: Layer) -> bool:
    """They compute BERT's kind of layer: self-attention and a GELU, each before its norm."""
    attention, feed_forward = layer.sublayers[0].body, layer.sublayers[-1].body
    linears = (attention.inputs, attention.output, feed_forward.expand, feed_forward.contract)
    return (
        all(isinstance(linear, Int8Linear) for linear in linears)
        and len(layer.sublayers) == 2
        and not (layer.sublayers[0].normalizes_first or feed_forward.is_gated)
        and isinstance(feed_forward.activation, GELUActivation)
        and attention.size % 4 == attention.output.weight.shape[1] // attention.size % 4 == 0
    )


def _reorder(attention: AttentionBlock) -> None:
    """The kernel wants 4 dimensions of each of 4 heads side by side, and logits in base 2."""
    inputs, output = attention.inputs, attention.output
    width = output.weight.shape[1]
    order = torch.arange(3 * width).view(-1, 4, attention.size // 4, 4).transpose(1, 2).flatten()
    inputs.weight, inputs.scales, inputs.bias = (
        tensor[order] for tensor in (inputs.weight, inputs.scales, inputs.bias)
    )
    for queries in (inputs.scales[:width], inputs.bias[:width]):
        queries *= math.log2(math.e) * attention.scale
    output.weight = output.weight[:, order[:width]].contiguous()
    output.smoothing = output.smoothing[:, order[:width]].contiguous()


class CompiledStack:
    """It takes over the layers of a stack, which cannot be used afterwards."""

    def __init__(self, stack: Stack, kernels: Kernels) -> None:
        self.kernels, self.dtype = kernels, stack.dtype
        self.layers = [layer.sublayers for layer in stack.layers]
        for attention, _ in self.layers:
            _reorder(attention.body)

    def __call__(self, states: Tensor, packing: Any, *, observe: Observer | None = None) -> Tensor:
        call, (tokens, width) = self.kernels.call, states.shape
        states = states.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        context, (first, feed_forward) = torch.empty_like(states), self.layers[0]

        # Each product reads `values` and writes `sums`; each kernel does the reverse.
        widest = max(3 * width, len(feed_forward.body.expand.weight))
        values = torch.empty(tokens * widest, dtype=torch.int8)
        sums = torch.empty(tokens * widest, dtype=torch.int32)
        scales = states.new_empty(tokens)
        quantized = Quantized(values.data_ptr(), scales.data_ptr())

        def multiply(linear: Int8Linear) -> Sums:
            outputs, inputs = linear.weight.shape
            out = sums[: tokens * outputs].view(tokens, outputs)
            torch._int_mm(values[: tokens * inputs].view(tokens, inputs), linear.weight.T, out=out)
            return Sums.of(out, scales, linear.scales, linear.bias)

        def add_and_normalize(linear: Int8Linear, norm: Any, then: Int8Linear) -> None:
            weights = (norm.weight, norm.bias, float(norm.eps), then.smoothing)
            call("add_and_normalize", multiply(linear), states, *weights, quantized)

        structure = _structure(packing, first.body.size)
        call("quantize", states, first.body.inputs.smoothing, tokens, width, quantized)
        following = [*(attention for attention, _ in self.layers[1:]), first]
        for (attention, feed_forward), after in zip(self.layers, following, strict=True):
            expand, contract = feed_forward.body.expand, feed_forward.body.contract
            call("attend", multiply(attention.body.inputs), *structure, context)
            call("quantize", context, attention.body.output.smoothing, tokens, width, quantized)
            add_and_normalize(attention.body.output, attention.norm, expand)
            call("gelu", multiply(expand), contract.smoothing, quantized)
            add_and_normalize(contract, feed_forward.norm, after.body.inputs)
            if observe:
                observe(states)
        return states


def _structure(packing: Packing, head_size: int) -> tuple[Any, ...]:
    """The arguments that tell the attention kernel which tokens see which, and give it room."""
    arrays = (packing.starts, packing.lengths, packing.stems, packing.parents)
    sequences = [torch.from_numpy(array).long().contiguous() for array in arrays]
    longest, threads = int(packing.lengths.max()), torch.get_num_threads()
    scratch = torch.empty(threads * longest * (8 * head_size + 16))
    return len(packing.lengths), *sequences, longest, scratch, threads
