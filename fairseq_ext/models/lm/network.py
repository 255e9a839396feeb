"""Any causal model from transformers, run so that the logits of a batch never exist at once."""

import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from fairseq_ext.engine.attention import additive_mask
from fairseq_ext.engine.linear import Slot, linear_slots
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.trees.log_probabilities import TREE_NODES, Text, TextTree
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees
from fairseq_ext.engine.trees.probing import agree, probe_tokens, probing, takes_trees
from fairseq_ext.engine.trees.rows import Rows, labelled_places
from fairseq_ext.errors import InputError
from fairseq_ext.models.adapters.lora import Adaptable
from fairseq_ext.models.lm.documents import Documents
from fairseq_ext.models.lm.linearized.conversion import SUBMODULE, LinearSettings, linearize
from fairseq_ext.models.lm.tokenizer import LmTokenizer, PromptedReader
from fairseq_ext.models.lm.unpadded import knowing_no_padding
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.training.checkpoint import Description

logger = logging.getLogger(__name__)


class CausalLM(Adaptable):
    trained_parts = (*Adaptable.trained_parts, f".{SUBMODULE}.")

    def __init__(
        self, model: PreTrainedModel, files: dict[str, str], start: int, end: int, base: str | None
    ) -> None:
        """`base` is the name under which transformers finds these weights, if it does."""
        super().__init__()
        self.model, self.files, self.base = model, files, base
        self.config = model.config.get_text_config()
        self.tokenizer = LmTokenizer(files["tokenizer.json"], start, end, self.config.vocab_size)
        self.max_positions: int | None = getattr(self.config, "max_position_embeddings", None)
        self.linear: LinearSettings | None = None
        self.explicit_mask = self.recomputes = False
        self._scoring_output: OutputLayer | None = None

    @property
    def stock_model(self) -> PreTrainedModel:
        return self.model

    def description(self) -> Description:
        settings = {
            "start": self.tokenizer.start,
            "end": self.tokenizer.end,
            "base": self.base,
            "lora": self.lora and asdict(self.lora),
            "linear": self.linear and asdict(self.linear),
        }
        return self.describe_base() | {"settings": settings, "files": self.files}

    def linearize(self, settings: LinearSettings) -> None:
        linearize(self.model, settings)
        self.linear = settings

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
        states, targets = states.index_select(0, labelled), targets.flatten()[labelled]
        return self.output_layer().loss(states, targets)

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

    def output_layer(self) -> OutputLayer:
        if self._scoring_output:
            return self._scoring_output
        is_linear = self._head_is_separable and not any(_logit_settings(self.config))
        head = self.model.get_output_embeddings() if is_linear else self.logits
        return OutputLayer(head, self.config.vocab_size)

    def scoring_slots(self) -> list[Slot]:
        self._scoring_output = self.output_layer()
        return linear_slots(self.model) + self._scoring_output.slots()

    @property
    def device(self) -> torch.device:
        return self.model.device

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
            return each.sum_paths(self.states(each.rows), self.output_layer())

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

    @cached_property
    def _takes_masks(self) -> bool:
        # A model without the attention interface may hold masks or biases of its own.
        return self.model.is_backend_compatible() and takes_trees(self.model, self.states)

    @cached_property
    def _head_is_separable(self) -> bool:
        if not (separable := head_is_separable(self.model)):
            logger.warning("this model changes its own logits, so those of a batch exist at once")
        return separable


def as_translator(
    name: str, model: PreTrainedModel, stock: PreTrainedTokenizerBase, prompt: Prompt, limit: int
) -> tuple[CausalLM, PromptedReader]:
    """A causal model for `translation_reranker`, which reads the source in its prompt."""
    files = {"tokenizer.json": stock.backend_tokenizer.to_str()}
    network = CausalLM(model, files, *LmTokenizer.start_and_end(stock), None)
    limit = min(limit, network.max_positions or limit)
    return network, PromptedReader(name, network.tokenizer, prompt, limit)


def finish_logits(config: PreTrainedConfig, logits: Tensor) -> Tensor:
    """Do what Cohere, Granite and Gemma do after their last linear layer."""
    scale, divisor, cap = _logit_settings(config)
    logits = logits * scale if scale else logits
    logits = logits / divisor if divisor else logits
    return (logits / cap).tanh() * cap if cap else logits


def _logit_settings(config: PreTrainedConfig) -> list[float | None]:
    names = ("logit_scale", "logits_scaling", "final_logit_softcapping")
    return [getattr(config, name, None) for name in names]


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
