"""An encoder's layers in int8: oneDNN's products, with torch or our own kernels between them."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.bert.modeling_bert import BertEncoder, BertLayer

from fairseq_ext.engine.encoder.fused import Observer, PackedLayers, ignore
from fairseq_ext.engine.int8.attention import BlockAttention
from fairseq_ext.engine.int8.kernels import Kernels, Product, Quantized, load_kernels
from fairseq_ext.engine.int8.linear import InputRange, Int8Linear
from fairseq_ext.engine.int8.products import has_vnni
from fairseq_ext.engine.packing import Packing

Ranges = dict[nn.Module, InputRange]


def quantize_stack(stack: BertEncoder, ranges: Ranges, *, fused: bool) -> nn.Module:
    """An int8 stand-in for a stack of stock layers, which is left as it is."""
    config = stack.config
    heads = config.num_attention_heads
    size = config.hidden_size // heads
    suits_kernels = config.hidden_act == "gelu" and heads % 4 == 0 and size % 4 == 0
    if fused and suits_kernels and has_vnni() and (kernels := load_kernels(size)):
        return CompiledEncoder(stack, ranges, kernels)
    if fused:
        return Int8Encoder(stack, ranges)
    # Given these as already copied, deepcopy puts them in the place of the linear layers.
    replacements: dict[int, nn.Module] = {
        id(linear): Int8Linear(linear.weight, linear.bias, ranges[linear])
        for linear in stack.modules()
        if isinstance(linear, nn.Linear)
    }
    return copy.deepcopy(stack, replacements)


class Int8Layer(nn.Module):
    def __init__(self, layer: BertLayer, ranges: Ranges, *, for_kernels: bool) -> None:
        super().__init__()
        attention, merge = layer.attention.self, layer.attention.output.dense
        size = attention.attention_head_size
        order = torch.arange(attention.all_head_size)
        if for_kernels:  # They want 4 dimensions of each of 4 heads side by side.
            order = order.view(-1, 4, size // 4, 4).transpose(1, 2).flatten()
        parts = (attention.query, attention.key, attention.value)
        self.qkv = Int8Linear(
            torch.cat([part.weight[order] for part in parts]),
            torch.cat([part.bias[order] for part in parts]),
            ranges[attention.query],
        )
        if for_kernels:
            for queries in (self.qkv.scales[: len(order)], self.qkv.bias[: len(order)]):
                queries *= math.log2(math.e) / math.sqrt(size)
        self.merge = Int8Linear(
            merge.weight[:, order], merge.bias, InputRange(*(part[order] for part in ranges[merge]))
        )
        self.expand, self.contract = (
            Int8Linear(linear.weight, linear.bias, ranges[linear])
            for linear in (layer.intermediate.dense, layer.output.dense)
        )
        self.activation = layer.intermediate.intermediate_act_fn
        self.attention_norm, self.output_norm = (
            layer.attention.output.LayerNorm,
            layer.output.LayerNorm,
        )


class Int8Encoder(PackedLayers):
    """It needs no compiler."""

    def __init__(self, stack: BertEncoder, ranges: Ranges) -> None:
        super().__init__()
        self.config = stack.config
        self.layer = nn.ModuleList(
            Int8Layer(each, ranges, for_kernels=False) for each in stack.layer
        )

    def forward_packing(
        self, hidden: Tensor, packing: Packing, observe: Observer = ignore
    ) -> Tensor:
        attend = BlockAttention(packing.blocks(), len(hidden), self.config.num_attention_heads)
        layers: list[Any] = list(self.layer)
        for layer in layers:
            context = attend(layer.qkv(hidden))
            hidden = layer.attention_norm(layer.merge(context).add_(hidden))
            features = layer.activation(layer.expand(hidden))
            hidden = layer.output_norm(layer.contract(features).add_(hidden))
            observe(hidden)
        return hidden


class CompiledEncoder(PackedLayers):
    def __init__(self, stack: BertEncoder, ranges: Ranges, kernels: Kernels) -> None:
        super().__init__()
        self.config, self.kernels = stack.config, kernels
        self.layer = nn.ModuleList(
            Int8Layer(each, ranges, for_kernels=True) for each in stack.layer
        )

    def forward_packing(
        self, hidden: Tensor, packing: Packing, observe: Observer = ignore
    ) -> Tensor:
        call, (tokens, width) = self.kernels.call, hidden.shape
        hidden = hidden.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        context = torch.empty_like(hidden)

        # Each product reads `values` and writes `sums`; each kernel does the reverse.
        widest = max(3 * width, self.config.intermediate_size)
        values = torch.empty(tokens * widest, dtype=torch.int8)
        sums = torch.empty(tokens * widest, dtype=torch.int32)
        scales = hidden.new_empty(tokens)
        quantized = Quantized(values.data_ptr(), scales.data_ptr())

        def multiply(linear: Int8Linear) -> Product:
            outputs, inputs = linear.weight.shape
            out = sums[: tokens * outputs].view(tokens, outputs)
            torch._int_mm(values[: tokens * inputs].view(tokens, inputs), linear.weight.T, out=out)
            tensors = (sums, scales, linear.scales, linear.bias)
            return Product(*(tensor.data_ptr() for tensor in tensors), tokens, outputs)

        def add_and_normalize(linear: Int8Linear, norm: nn.LayerNorm, then: Int8Linear) -> None:
            weights = (norm.weight, norm.bias, float(norm.eps), then.smoothing)
            call("add_and_normalize", multiply(linear), hidden, *weights, quantized)

        arrays = (packing.starts, packing.lengths, packing.stems, packing.parents)
        sequences = [torch.from_numpy(array).long().contiguous() for array in arrays]
        longest, threads = int(packing.lengths.max()), torch.get_num_threads()
        head_size = width // self.config.num_attention_heads
        scratch = hidden.new_empty(threads * longest * (8 * head_size + 16))
        structure: tuple[Any, ...] = (len(packing.lengths), *sequences, longest, scratch, threads)

        layers: list[Any] = list(self.layer)
        call("quantize", hidden, layers[0].qkv.smoothing, tokens, width, quantized)
        for layer, following in zip(layers, [*layers[1:], layers[0]], strict=True):
            call("attend", multiply(layer.qkv), *structure, context)
            call("quantize", context, layer.merge.smoothing, tokens, width, quantized)
            add_and_normalize(layer.merge, layer.attention_norm, layer.expand)
            call("gelu", multiply(layer.expand), layer.contract.smoothing, quantized)
            add_and_normalize(layer.contract, layer.output_norm, following.qkv)
            observe(hidden)
        return hidden
