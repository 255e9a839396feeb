"""A Hugging Face encoder-decoder: packed for the families that we know, and stock for the rest."""

import logging
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.onednn_layers import use_onednn
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree, text_trees
from fairseq_ext.engine.trees.padded import PaddedTrees
from fairseq_ext.engine.trees.probing import agree, probing
from fairseq_ext.errors import InputError
from fairseq_ext.models.storage.pretrained import load_config, load_model, load_tokenizer
from fairseq_ext.models.translation.packed import PACKED_FAMILIES, PackedTranslator
from fairseq_ext.models.translation.packed_trees import PackedTrees
from fairseq_ext.models.translation.padded import padded_batch_tokens, padded_log_probabilities
from fairseq_ext.models.translation.tokenizer import TranslationTokenizer

logger = logging.getLogger(__name__)

_TREE_NODES = 1024  # Finding which nodes see which grows with the square of this.


class EncoderDecoder(nn.Module):
    """A `TreeModel`. Adapters and dropout rates must be set before it first runs."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model, self.recomputes = model, False
        self.vocabulary_size = model.config.get_text_config(decoder=True).vocab_size

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def batch_tokens(self) -> int:
        if self.packed is None:
            return padded_batch_tokens(self.device, self.vocabulary_size)
        return size_for(self.device, on_cpu=2048, for_each_gib=1024)

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return 0 if self.packed is None else _TREE_NODES

    def lay_out(self, trees: Sequence[TextTree]) -> PackedTrees | PaddedTrees:
        return PackedTrees.of(trees) if self.can_pack(trees) else self._padded(trees)

    def can_pack(self, trees: Sequence[TextTree]) -> bool:
        if self.packed is None or self.model.config.model_type != "m2m_100":
            return self.packed is not None
        padding = self.model.config.pad_token_id  # M2M100 gives it no position, wherever it stands.
        return not any(padding in item.source or padding in item.tree.tokens for item in trees)

    def log_probabilities(self, batch: PackedTrees | PaddedTrees) -> Tensor:
        if isinstance(batch, PaddedTrees):
            return padded_log_probabilities(self._logits, batch, self.device)
        assert self.packed is not None
        return self.packed(batch.to(self.device), self.training, self.recomputes)

    def scoring_layers(self) -> nn.Module | None:
        """What `lower_precision` may change. The model is not to be trained or saved afterwards."""
        if self.packed is not None:
            self.packed.lay_out_for_scoring()
        return self.packed

    @cached_property
    def packed(self) -> PackedTranslator | None:
        """None unless it gives what the stock model does. A cached property is no child module."""
        head = self.model.get_output_embeddings()
        if self.model.config.model_type not in PACKED_FAMILIES or not isinstance(head, nn.Linear):
            return None
        texts = [((4, *[5, 6] * 8, 7), 1), ((4, 7, 5, 6), 1)]
        trees = [*text_trees(texts, _TREE_NODES, (5, 6, 7, 4)), *text_trees(texts[1:], 0, (6, 4))]
        with probing(self.model):
            packed = PackedTranslator(self.model)
            found = packed(PackedTrees.of(trees).to(self.device), False, False)
            expected = self.log_probabilities(self._padded(trees))
            if agree(found, expected.to(head.weight.dtype)):  # That sets the tolerance.
                return packed
        logger.warning("This model differs from its family's usual layers, so it runs more slowly.")
        return None

    def _padded(self, trees: Sequence[TextTree]) -> PaddedTrees:
        max_tokens = padded_batch_tokens(self.device, self.vocabulary_size)
        return PaddedTrees.of(trees, max_tokens, as_trees=False)

    def _logits(self, sources: list[Ids], owners: Tensor, tokens: Tensor) -> Tensor:
        padding = self.model.config.get_text_config(decoder=True).pad_token_id or 0
        source_ids, is_source = padded_with_mask(sources, padding, self.model.device)
        encoded = self.model.get_encoder()(input_ids=source_ids, attention_mask=is_source.long())
        return self.model(
            input_ids=source_ids[owners],  # FSMT makes no causal mask without them.
            encoder_outputs=BaseModelOutput(encoded.last_hidden_state[owners]),
            attention_mask=is_source[owners].long(),
            decoder_input_ids=tokens,
            use_cache=False,
        ).logits


class HfTranslationModel(TranslationTokenizer):
    """A model with its tokenizer, ready to score and to generate."""

    def __init__(
        self,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        *,
        prompt: str | None = None,
        languages: tuple[str | None, str | None] = (None, None),
    ) -> None:
        config = load_config(name)
        if not config.is_encoder_decoder:
            raise InputError(
                f"this {config.model_type} model is not an encoder-decoder",
                "Give a translation model such as Marian, T5, NLLB or mBART",
                path=name,
            )
        tokenizer = load_tokenizer(name)
        self.model = load_model(AutoModelForSeq2SeqLM, name, dtype=dtype).to(device).eval()
        use_onednn(self.model)
        self.device, self.network = device, EncoderDecoder(self.model).eval()
        super().__init__(name, self.model, tokenizer, prompt, languages)
