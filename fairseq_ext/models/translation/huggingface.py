"""A Hugging Face encoder-decoder: on the engine if its architecture has a table, or else stock."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.engine.batching import padded_with_mask
from fairseq_ext.engine.encoder_decoder import (
    PACKED_TREE_NODES,
    PackedTranslator,
    packed_batch_tokens,
)
from fairseq_ext.engine.linear import Slot, linear_slots, use_onednn
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree, text_trees
from fairseq_ext.engine.trees.packed import PackedTrees
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees, padded_batch_tokens
from fairseq_ext.engine.trees.probing import agree, passes
from fairseq_ext.engine.views import view_of_translator
from fairseq_ext.errors import InputError
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.export import DESCRIPTION_FILE
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.models.storage.pretrained import load_config, load_model, load_tokenizer
from fairseq_ext.models.translation.tokenizer import HfReader
from fairseq_ext.models.translation.vocabulary.learning_rows import LearningRows

logger = logging.getLogger(__name__)


class EncoderDecoder(nn.Module):
    """A `TreeModel`. In training, its softmax runs over the ids in `shortlist`, if it has one."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model, self.config = model, model.config.get_text_config(decoder=True)
        self.shortlist: Tensor | None = None
        self.learning_rows: LearningRows | None = None
        # Only for scoring and the search: the view that has the slots, and the model that runs.
        self._view: PackedTranslator | None = None
        self.engine: PackedTranslator | None = None

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def batch_tokens(self) -> int:
        if self.is_packed:
            return packed_batch_tokens(self.device)
        return padded_batch_tokens(self.device, self.config.vocab_size)

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return PACKED_TREE_NODES if self.is_packed else 0

    def lay_out(self, trees: Sequence[TextTree]) -> PackedTrees | PaddedTrees:
        if not self.can_pack(trees):
            return self._padded(trees)
        return self.engine.lay_out(trees) if self.engine else PackedTrees.of(trees)

    @property
    def packs_any_text(self) -> bool:
        """Otherwise a text that holds the padding token runs on the stock layers."""
        return (
            self.is_packed and ARCHITECTURES[self.model.config.model_type].padding_takes_a_position
        )

    def can_pack(self, trees: Sequence[TextTree]) -> bool:
        if self.packs_any_text or not self.is_packed:
            return self.is_packed
        padding = self.config.pad_token_id
        return not any(padding in item.source or padding in item.tree.tokens for item in trees)

    def log_probabilities(self, batch: PackedTrees | PaddedTrees) -> Tensor:
        if self.learning_rows:
            self.learning_rows.write()
        if isinstance(batch, PaddedTrees):
            return batch.log_probabilities(self._run_stock, self.device)
        if self.engine:
            return self.engine.log_probabilities(batch)
        if self.shortlist is not None:
            self.shortlist = on_device(self.shortlist, self.device)
        shortlist = self.shortlist if self.model.training else None
        view = view_of_translator(self.model, shortlist)
        if self.learning_rows:
            view = replace(view, output=self.learning_rows.around(view.output))
        return view.log_probabilities(batch)

    def scoring_slots(self) -> list[Slot]:
        if not self.is_packed:
            return linear_slots(self.model)
        self.engine = self._view = view_of_translator(self.model)
        return self._view.scoring_slots()

    def choose_backend(self) -> None:
        """Take our kernels, if they can run it in the precision that its slots have now."""
        self.engine = self._view and (self._view.on_kernels() or self._view)

    @cached_property
    def is_packed(self) -> bool:
        """Whether the engine runs it, which it does only after giving the stock model's numbers."""
        head = self.model.get_output_embeddings()
        if self.model.config.model_type not in ARCHITECTURES or not isinstance(head, nn.Linear):
            return False
        texts = [((4, *[5, 6] * 8, 7), 1), ((4, 7, 5, 6), 1)]
        trees = [
            *text_trees(texts, PACKED_TREE_NODES, (5, 6, 7, 4)),
            *text_trees(texts[1:], 0, (6, 4)),
        ]

        def test() -> bool:
            found = self.log_probabilities(PackedTrees.of(trees))
            expected = self.log_probabilities(self._padded(trees))
            return agree(found, expected.to(head.weight.dtype))  # Its precision sets the tolerance.

        if passes(self.model, test):
            return True
        logger.warning("This model differs from its family's usual layers, so it runs more slowly.")
        return False

    def _padded(self, trees: Sequence[TextTree]) -> PaddedTrees:
        max_tokens = padded_batch_tokens(self.device, self.config.vocab_size)
        return PaddedTrees.of(trees, max_tokens, as_trees=False)

    def _run_stock(self, each: PaddedPass) -> Tensor:
        """Each source of the pass is encoded once."""
        ids, is_source = padded_with_mask(each.sources, self.config.pad_token_id or 0, self.device)
        encoded = self.model.get_encoder()(input_ids=ids, attention_mask=is_source.long())
        head, rows = self.model.get_output_embeddings(), self.learning_rows
        with head.register_forward_hook(rows.after_head) if rows else nullcontext():
            output = self.model(
                input_ids=ids[each.owners],  # FSMT makes no causal mask without them.
                encoder_outputs=BaseModelOutput(encoded.last_hidden_state[each.owners]),
                attention_mask=is_source[each.owners].long(),
                decoder_input_ids=each.rows.tokens,
                use_cache=False,
            )
        return each.sum_paths(output.logits)


def load_translator(
    spec: ModelSpec, device: torch.device, dtype: torch.dtype
) -> tuple[EncoderDecoder, HfReader]:
    """A folder or a hub model, ready to score and to generate. An export brings its prompt."""
    name, spec = str(spec), open_model(spec, stock=StoredModel).spec
    config = load_config(name)
    if not config.is_encoder_decoder:
        cause = f"this {config.model_type} model is not an encoder-decoder"
        raise InputError(cause, "Give a translation model such as Marian, T5 or NLLB", path=name)
    tasks = (getattr(config, "task_specific_params", None) or {}).items()
    prefixes = [own["prefix"] for task, own in tasks if "translation" in task and "prefix" in own]
    if prefixes and spec.prompt is None and not Path(name, DESCRIPTION_FILE).exists():
        remedy = f"Give one such as {prefixes[0]!r}, or an empty one if it was fine-tuned without"
        raise InputError("this model learns from its prompt what to do", remedy, path=name)
    tokenizer = load_tokenizer(name)
    model = load_model(AutoModelForSeq2SeqLM, name, dtype=dtype).to(device)
    use_onednn(model)
    return EncoderDecoder(model).eval(), HfReader(spec, model, tokenizer)
