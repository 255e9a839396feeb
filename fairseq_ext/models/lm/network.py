"""Any causal model from transformers, run so that the logits of a batch never exist at once."""

import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedConfig, PreTrainedModel

from fairseq_ext.engine.cross_entropy import cross_entropy
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.trees.log_probabilities import TREE_NODES, Text, TextTree
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees
from fairseq_ext.engine.trees.probing import agree, probe_tokens, probing, takes_trees
from fairseq_ext.engine.trees.rows import Rows, additive_mask, labelled_places
from fairseq_ext.errors import InputError
from fairseq_ext.models.lm.documents import Documents
from fairseq_ext.models.lm.linearized.conversion import LinearSettings, linearize
from fairseq_ext.models.lm.lora import Adaptable, LoraSettings
from fairseq_ext.models.lm.tokenizer import LmTokenizer
from fairseq_ext.models.lm.unpadded import knowing_no_padding
from fairseq_ext.training.checkpoint import LATEST_VERSION, Description

logger = logging.getLogger(__name__)

_GRADIENT_SCALE = 128  # Keeps small probabilities from vanishing in fp16.


class CausalLM(Adaptable):
    def __init__(
        self, model: PreTrainedModel, files: dict[str, str], start: int, end: int, base: str | None
    ) -> None:
        """`base` is the name under which transformers finds these weights, if it does."""
        super().__init__()
        self.model, self.files, self.base = model, files, base
        self.config = model.config.get_text_config()
        self.tokenizer = LmTokenizer(files["tokenizer.json"], start, end)
        self.max_positions: int | None = getattr(self.config, "max_position_embeddings", None)
        self.linear: LinearSettings | None = None
        self.explicit_mask = self.recomputes = False

    def description(self) -> Description:
        changes = {"lora": self.lora, "linear": self.linear}
        settings: dict[str, object] = {
            name: change and asdict(change) for name, change in changes.items()
        }
        ends = {"start": self.tokenizer.start, "end": self.tokenizer.end}
        settings = {**ends, "base": self.base, **settings}
        description = self.describe_base() | {"settings": settings, "files": self.files}
        if self.linear:  # Version 1 does not know the setting `gate`.
            description["format_version"] = LATEST_VERSION
        return description

    def linearize(self, settings: LinearSettings) -> None:
        linearize(self.model, settings)
        self.linear = settings

    def add_lora(self, settings: LoraSettings) -> None:
        self.adapt(self.model, settings)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "CausalLM":
        """Rotary frequencies stay in float32: rounded, they turn late positions to wrong angles."""
        kept = [
            (module, name, buffer)
            for module in self.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if "inv_freq" in name
        ]
        super()._apply(fn, recurse)
        for module, name, buffer in kept:
            setattr(module, name, buffer.to(getattr(module, name).device))
        return self

    def forward(
        self,
        tokens: Tensor,
        targets: Tensor,
        documents: Documents | None = None,
        labelled: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The summed loss in nats and the number of right predictions, for [rows, length].

        With `documents`, a row holds several that do not see each other. `labelled` has the flat
        places of the targets that count; finding them here makes the host wait for the device.
        """
        states = self.document_states(tokens, documents).flatten(0, 1)
        labelled = labelled_places(targets) if labelled is None else labelled
        chunks = zip(
            states.index_select(0, labelled).split(self.chunk_tokens),
            targets.flatten()[labelled].split(self.chunk_tokens),
            strict=True,
        )
        losses, correct = zip(
            *(self.without_saved_logits(self._loss, *chunk) for chunk in chunks), strict=True
        )
        return torch.stack(losses).sum(), torch.stack(correct).sum()

    def document_states(
        self, tokens: Tensor, documents: Documents | None, **options: object
    ) -> Tensor:
        length = tokens.shape[1]
        if self.explicit_mask and not self.takes_masks(length):
            raise InputError(
                f"this model cannot take a mask over {length} tokens in place of its own",
                "Leave out --explicit-mask",
            )
        if documents is None:
            if not self.explicit_mask:
                return self.states(Rows(tokens), **options)
            positions = torch.arange(length, device=tokens.device).expand_as(tokens)
            return self.states(Rows.of_documents(tokens, positions), **options)
        documents = documents.to(tokens.device)
        if self.takes_masks(length):
            return self.states(Rows.of_documents(tokens, documents.positions), **options)
        return self.states(Rows(documents.apart(tokens)), **options)[documents.slots]

    def states(self, rows: Rows, **options: object) -> Tensor:
        """[rows, length, width], which `logits` turns into predictions."""
        if rows.visible is None:
            # Padding is last, so it needs no mask. With none, attention takes its fastest kernel.
            options["attention_mask"] = torch.ones_like(rows.tokens)
        else:
            options["attention_mask"] = additive_mask(rows.visible, self.model.dtype)
            options["position_ids"] = rows.positions
        if not self._head_is_separable:
            with knowing_no_padding(self.model):
                return self.model(rows.tokens, use_cache=False, **options).logits

        captured: list[Tensor] = []

        def capture(head: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            captured.append(inputs[0])
            return inputs[0][:, :0]

        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(capture), knowing_no_padding(self.model):
            self.model(rows.tokens, use_cache=False, **options)
        return captured.pop()

    def logits(self, states: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, vocabulary]"""
        if not self._head_is_separable:
            return states
        return finish_logits(self.config, self.model.get_output_embeddings()(states))

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def chunk_tokens(self) -> int:
        """How many tokens have logits at a time. Fewer would spend their time on the weights."""
        words = self.config.vocab_size
        return max(256, size_for(self.device, on_cpu=0, for_each_gib=1 << 23) // words)

    @property
    def batch_tokens(self) -> int:
        return size_for(self.device, on_cpu=1024, for_each_gib=512)

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        lengths = [len(ids) - 1 for ids, _ in texts]
        nodes = max(TREE_NODES, 4 * statistics.median_low(lengths))  # For long prompts.
        return nodes if self.takes_masks(max(lengths)) else 0

    def lay_out(self, trees: Sequence[TextTree]) -> PaddedTrees:
        as_trees = self.takes_masks(max(max(item.tree.depths) for item in trees) + 1)
        return PaddedTrees.of(trees, self.batch_tokens, as_trees=as_trees)

    def log_probabilities(self, batch: PaddedTrees) -> Tensor:
        def run(each: PaddedPass) -> Tensor:
            return each.sum_paths(self.states(each.rows), self.logits, self.chunk_tokens)

        return batch.log_probabilities(run, self.device)

    def takes_masks(self, length: int) -> bool:
        """Whether our mask can replace the model's own, for sequences of up to `length` tokens."""
        spans = (getattr(self.config, n, None) for n in ("sliding_window", "attention_chunk_size"))
        fits = all(length <= span for span in spans if span)
        return fits and not self.linear and self._takes_masks

    @property
    def head_learns(self) -> bool:
        head = self.model.get_output_embeddings()
        return head is not None and any(weight.requires_grad for weight in head.parameters())

    def without_saved_logits(
        self, compute: Callable[..., tuple[Tensor, ...]], states: Tensor, *rest: Tensor
    ) -> tuple[Tensor, ...]:
        """`compute(states, *rest)` gives a loss and counts. The backward pass keeps no logits."""
        if not (torch.is_grad_enabled() and self._head_is_separable):
            return compute(states, *rest)
        if self.head_learns:
            return checkpoint(compute, states, *rest, use_reentrant=False)
        # Under a frozen head only the states need a gradient, which can be taken at once.
        detached = states.detach().requires_grad_()
        loss, *counts = compute(detached, *rest)
        (gradient,) = torch.autograd.grad(loss * _GRADIENT_SCALE, detached)
        carrier = (states.float() * (gradient.float() / _GRADIENT_SCALE)).sum()
        return loss.detach() + (carrier - carrier.detach()), *counts

    def _loss(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return cross_entropy(self.logits(states), targets)

    @cached_property
    def _takes_masks(self) -> bool:
        # A model without the attention interface may hold masks or biases of its own.
        return self.model.is_backend_compatible() and takes_trees(self.model, self.states)

    @cached_property
    def _head_is_separable(self) -> bool:
        if not (separable := head_is_separable(self.model)):
            logger.warning("this model changes its own logits, so those of a batch exist at once")
        return separable


def finish_logits(config: PreTrainedConfig, logits: Tensor) -> Tensor:
    """What Cohere, Granite and Gemma do after their last linear layer."""
    if scale := getattr(config, "logit_scale", None):
        logits = logits * scale
    if divisor := getattr(config, "logits_scaling", None):
        logits = logits / divisor
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits


def head_is_separable(model: PreTrainedModel) -> bool:
    """Whether the logits are the output of the last linear layer, after `finish_logits`."""
    head, outputs = model.get_output_embeddings(), []
    if head is None:
        return False

    def replace(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        values = torch.linspace(-90, 90, output.shape[-1]).to(output).expand_as(output)
        outputs.append(values)
        return values.clone()

    with probing(model), head.register_forward_hook(replace):
        logits = model(probe_tokens(model), use_cache=False).logits
    config = model.config.get_text_config()
    return len(outputs) == 1 and agree(logits, finish_logits(config, outputs[0]))
