"""A Hugging Face encoder-decoder: on the engine if its architecture has a table, or else stock."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.encoder_decoder import (
    PackedTranslator,
)
from fairseq_ext.engine.linear import Slot, linear_slots, use_onednn
from fairseq_ext.engine.trees.log_probabilities import TextTree
from fairseq_ext.engine.trees.packed import PackedTrees
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees
from fairseq_ext.engine.views import view_of_translator, without_added_padding
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import CUT_OFF, Hypothesis
from fairseq_ext.models.adapters.folder import load_adapted, place
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.export import DESCRIPTION_FILE
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.models.storage.pretrained import load_config, load_tokenizer
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import HfReader, TranslationReader
from fairseq_ext.models.translation.vocabulary.learning_rows import LearningRows


class EncoderDecoder(TranslationNetwork):
    model: PreTrainedModel

    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config(decoder=True)
        super().__init__(model, config.vocab_size)
        self.config = config
        self.learning_rows: LearningRows | None = None

    @property
    def has_table(self) -> bool:
        head = self.model.get_output_embeddings()
        return self.model.config.model_type in ARCHITECTURES and isinstance(head, nn.Linear)

    def view(self, shortlist: Tensor | None = None) -> PackedTranslator:
        view, rows = view_of_translator(self.model, shortlist), self.learning_rows
        return replace(view, output=rows.around(view.output)) if rows else view

    def stock_slots(self) -> list[Slot]:
        return linear_slots(self.model)

    @property
    def packs_any_text(self) -> bool:
        """Whether the engine also runs texts that hold the padding token.

        Otherwise such a text runs on the stock layers.
        """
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
        return super().log_probabilities(batch)

    def run_stock(self, each: PaddedPass) -> Tensor:
        """Score the texts of a pass on the stock layers, encoding each source once."""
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
        return each.sum_paths(without_added_padding(output.logits, self.model.config))

    def rules(self, reader: TranslationReader) -> WritingRules:
        # The engine would give a padding token a position, which some models do not.
        banned = [] if self.packs_any_text else [self.config.pad_token_id]
        return WritingRules.of(self.model.generation_config, reader.end_id, banned)

    def decode_stock(
        self, reader: HfReader, search: Search, inputs: list[Ids], length: int, seed: int
    ) -> list[list[Hypothesis]]:
        end = reader.end_id
        ids, is_token = padded_with_mask(inputs, reader.tokenizer.pad_token_id, self.device)
        settings = {"max_new_tokens": length, "decoder_start_token_id": reader.start_id}
        if reader.forced_id is not None:
            settings["forced_bos_token_id"] = reader.forced_id
        # A forced end would hide that a hypothesis was cut off.
        self.model.generation_config.forced_eos_token_id = None
        rows = search.run(self.model, ids, is_token, seed, **settings)
        outputs = [
            tuple(row[: row.index(end) + 1] if end in row else row) for row in rows[:, 1:].tolist()
        ]
        texts = [(inputs[i // search.beam], reader.as_text(row)) for i, row in enumerate(outputs)]
        hypotheses = [
            Hypothesis(text.strip(), extra={} if row[-1] == end else dict(CUT_OFF))
            for text, row in zip(reader.to_texts(outputs), outputs, strict=True)
        ]
        return search.ranked(self, hypotheses, texts)


def load_translator(
    spec: ModelSpec, device: torch.device, dtype: torch.dtype
) -> tuple[EncoderDecoder, HfReader]:
    """Load a folder or a hub model to score and to generate. An export brings its prompt."""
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
    model = load_adapted(AutoModelForSeq2SeqLM, name, dtype, device)
    place(model, spec, device)
    use_onednn(model)
    return EncoderDecoder(model).eval(), HfReader(spec, model, tokenizer)
