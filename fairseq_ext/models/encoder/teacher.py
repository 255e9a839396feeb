"""How far a small reranker's attention is from its teacher's, on the same trees or pairs.

Layers are matched evenly, as in TinyBERT. Where sizes differ, both sides' projections are split
into the student's number of heads and compared by their relations, as in MiniLM.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_ext.engine.encoder import first_position
from fairseq_ext.engine.fusing import FusedEncoder
from fairseq_ext.engine.packing import Blocks, take
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import InputError
from fairseq_ext.models.encoder.layout import EncoderBatch
from fairseq_ext.models.encoder.network import EncoderReranker
from fairseq_ext.models.encoder.stored import StoredEncoder
from fairseq_ext.models.storage.opening import open_model
from fairseq_ext.training.distillation import LayerErrors

# By layer and then by `query`, `key` or `value`: a [tokens, width] for each pass of a batch.
Projections = dict[int, dict[str, list[Tensor]]]


class Teacher:
    """No module, so that neither a checkpoint nor the optimizer nor `train()` reaches it."""

    def __init__(self, path: str, student: EncoderReranker, *, uses_attention: bool) -> None:
        if uses_attention and not isinstance(student.encoder.encoder, FusedEncoder):
            raise InputError("attention is read from fused layers", "Leave out --no-fused-encoder")
        network = cast(EncoderReranker, cast(StoredEncoder, open_model(path, "teacher")).load())
        _check_same_input(network, student)
        network.fuse()
        self.network, self.student = network.eval().requires_grad_(False), student
        ours, theirs = (each.encoder.config for each in (student, network))
        self.heads = ours.num_attention_heads
        if theirs.hidden_size % self.heads:
            raise InputError(
                f"the teacher's width of {theirs.hidden_size} cannot be split into the student's "
                f"{self.heads} heads",
                "Use a student whose number of heads divides it",
            )
        sizes = ("hidden_size", "num_attention_heads")
        is_alike = all(getattr(ours, size) == getattr(theirs, size) for size in sizes)
        self._value_error = _output_error if is_alike else _relation_error
        self._shift = first_position(theirs) - first_position(ours)
        count = ours.num_hidden_layers
        self.layers = [-(-(i + 1) * theirs.num_hidden_layers // count) - 1 for i in range(count)]

    def compare(
        self,
        run_student: nn.Module,
        batch: EncoderBatch,
        layers: list[int],
        *,
        mse: bool,
        xent: bool,
    ) -> tuple[Tensor, Tensor, LayerErrors]:
        """The student's scores, the teacher's, and the errors of the student's `layers`.

        An error is each list's mean over its tokens, summed over the lists.
        """
        weight = self.student.head.dense.weight
        own = self.network.head.dense.weight
        if (own.device, own.dtype) != (weight.device, weight.dtype):
            self.network.to(weight)
        batch = batch.to(weight.device)
        shifted = replace(batch.inputs, positions=batch.inputs.positions + self._shift)
        with torch.no_grad(), _record(self.network, {self.layers[i] for i in layers}) as expected:
            teacher_scores = self.network(replace(batch, inputs=shifted))
        with _record(self.student, layers) as found:
            scores = run_student(batch)

        errors, passes = LayerErrors(), batch.passes
        of_list = (1 / batch.list_tokens).astype("float32").repeat(batch.list_tokens)
        shares = on_device(of_list, weight.device).split([len(each.tokens) for each in passes])
        with torch.autocast("cpu" if weight.is_cpu else "cuda", enabled=False):
            for number, inputs in enumerate(passes if layers else []):
                blocks = inputs.packing.blocks().to(weight.device)
                for layer in layers:
                    ours, theirs = (
                        _Attention({k: v[number] for k, v in side.items()}, blocks, self.heads)
                        for side in (found[layer], expected[self.layers[layer]])
                    )
                    if mse:
                        error = ours.per_token(self._value_error(ours, theirs)) @ shares[number]
                        errors.mse[layer] = errors.mse.get(layer, 0) + error
                    if xent:
                        error = ours.per_token(_weight_error(ours, theirs)) @ shares[number]
                        errors.xent[layer] = errors.xent.get(layer, 0) + error
        return scores, teacher_scores, errors


class _Attention:
    """One layer's attention in float32, before dropout. Tensors are [blocks, heads, Q, n]."""

    def __init__(self, projections: dict[str, Tensor], blocks: Blocks, heads: int) -> None:
        self.projections, self.blocks, self.heads = projections, blocks, heads
        self.width = projections["value"].shape[1]
        self.logits = self.relate("query", "key")

    def relate(self, rows: str, columns: str) -> Tensor:
        left, right = self.split(rows, self.blocks.queries), self.split(columns, self.blocks.keys)
        logits = left * left.shape[-1] ** -0.5 @ right.mT
        # Finite, so that a hidden key adds 0 × its logarithm and not NaN.
        return logits if self.blocks.visible is None else logits + ~self.blocks.visible * -1e30

    def split(self, name: str, index: Tensor | None) -> Tensor:
        rows = take(self.projections[name], index).float()
        return rows.view(self.blocks.count, -1, self.heads, self.width // self.heads).transpose(
            1, 2
        )

    def outputs(self) -> Tensor:
        return self.logits.softmax(-1) @ self.split("value", self.blocks.keys)

    def per_token(self, values: Tensor) -> Tensor:
        """[blocks, heads, Q] -> [tokens], the mean over heads"""
        return take(values.mean(1).flatten(), self.blocks.slots)


def _weight_error(ours: _Attention, theirs: _Attention) -> Tensor:
    return -(theirs.logits.softmax(-1) * ours.logits.log_softmax(-1)).sum(-1)


def _output_error(ours: _Attention, theirs: _Attention) -> Tensor:
    return (ours.outputs() - theirs.outputs()).square().mean(-1)


def _relation_error(ours: _Attention, theirs: _Attention) -> Tensor:
    """Of how each token's value relates to those that it sees, which has no width."""
    found, expected = (side.relate("value", "value").softmax(-1) for side in (ours, theirs))
    return (found - expected).square().sum(-1)


@contextmanager
def _record(network: EncoderReranker, layers: Iterable[int]) -> Iterator[Projections]:
    def keep(outputs: list[Tensor], module: nn.Module, inputs: object, output: Tensor) -> None:
        outputs.append(output)

    recorded: Projections = {i: {"query": [], "key": [], "value": []} for i in layers}
    with ExitStack() as hooks:
        for layer, parts in recorded.items():
            attention = network.encoder.encoder.layer[layer].attention.self
            for name, outputs in parts.items():
                hooks.enter_context(
                    getattr(attention, name).register_forward_hook(partial(keep, outputs))
                )
        yield recorded


def _check_same_input(teacher: EncoderReranker, student: EncoderReranker) -> None:
    ours, theirs = student.layout, teacher.layout
    if ours.tree != theirs.tree:
        encoding = teacher.settings.encoding
        raise InputError(f"the teacher's encoding is {encoding}", f"Give --encoding {encoding}")
    same_template = replace(ours.template, segment=0) == replace(theirs.template, segment=0)
    if not same_template or ours.tokenizer.get_vocab() != theirs.tokenizer.get_vocab():
        raise InputError(
            "the student and the teacher split text into different tokens",
            "Give an --hf-model with the teacher's tokenizer, or the teacher with --keep-layers",
        )
    if ours.max_text_tokens > theirs.max_text_tokens:
        limit = theirs.max_text_tokens + len(theirs.template)
        raise InputError(
            f"the teacher reads {limit} tokens at most", f"Give --max-positions {limit}"
        )
