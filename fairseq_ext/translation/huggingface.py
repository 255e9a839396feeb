"""A Hugging Face translation model with its prompt and language codes."""

import logging
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from transformers import AutoModelForSeq2SeqLM, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_outputs import BaseModelOutput

from fairseq_ext.errors import InputError
from fairseq_ext.nn.batching import Ids, padded_with_mask, truncate
from fairseq_ext.nn.onednn_layers import use_onednn
from fairseq_ext.nn.trees.log_probabilities import TREE_NODES
from fairseq_ext.nn.trees.probing import takes_trees
from fairseq_ext.nn.trees.rows import Rows, additive_mask
from fairseq_ext.storage.pretrained import load_config, load_model, load_tokenizer

logger = logging.getLogger(__name__)

_RELATIVE = ("t5", "mt5")
TREE_FAMILIES = (*_RELATIVE, "bart", "m2m_100", "marian", "mbart")
_LONGEST_INPUT = 1024  # For models with relative positions, which state no limit.


class HfTranslationModel:
    """`prompt` goes before the input, or around it if it holds `{text}`."""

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
        if prompt is None and config.model_type == "t5":
            logger.warning(f'{name} may need a prompt such as "translate English to German: ".')
        self.name, self.device, self.prompt = name, device, prompt or ""
        self.tokenizer = load_tokenizer(name)
        self.language_id = _set_languages(self.tokenizer, name, *languages)
        self.model = load_model(AutoModelForSeq2SeqLM, name, dtype=dtype).to(device).eval()
        use_onednn(self.model)
        self.vocabulary_size = len(self.tokenizer)
        self.max_length = getattr(config, "max_position_embeddings", None) or _LONGEST_INPUT
        # What the tokenizer adds to a target. Most put a language code first; mBART puts it last.
        special = self.tokenizer(text_target="")["input_ids"]
        self._language_is_last = special[-1:] == [self.language_id]
        self.start_id: int = special[-1] if self._language_is_last else _start_id(self.model)
        self.forced_id = None if self._language_is_last else self.language_id

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        if not as_target:
            before, _, after = self.prompt.partition("{text}")
            rows = self.tokenizer([before + text + after for text in texts], verbose=False)
            keep = 1 + self._language_is_last
            return truncate(rows["input_ids"], self.max_length, self.name, keep=keep)
        rows = self.tokenizer(text_target=texts, verbose=False)["input_ids"]
        rows = [row[:-1] for row in rows] if self._language_is_last else rows
        return truncate(rows, self.max_length, self.name)

    def tree_nodes(self, targets: list[Ids]) -> int:
        # Some models skip a padding token when they count positions, wherever it stands.
        has_padding = any(self.tokenizer.pad_token_id in target for target in targets)
        return min(TREE_NODES, self.max_length) if self._takes_trees and not has_padding else 0

    def logits(self, sources: list[Ids], owners: Tensor, rows: Rows) -> Tensor:
        source_ids, is_source = padded_with_mask(sources, self.tokenizer.pad_token_id, self.device)
        encoded = self.model.get_encoder()(input_ids=source_ids, attention_mask=is_source.long())
        mask = None if rows.visible is None else additive_mask(rows.visible, self.model.dtype)
        decoder = self.model.get_decoder()
        with nullcontext() if rows.positions is None else at_positions(decoder, rows.positions):
            return self.model(
                input_ids=source_ids[owners],  # FSMT makes no causal mask without them.
                encoder_outputs=BaseModelOutput(encoded.last_hidden_state[owners]),
                attention_mask=is_source[owners].long(),
                decoder_input_ids=rows.tokens,
                decoder_attention_mask=mask,
                use_cache=False,
            ).logits

    @cached_property
    def _takes_trees(self) -> bool:
        owners = torch.zeros(1, dtype=torch.long, device=self.device)
        run = partial(self.logits, self.encode(["a"], as_target=False), owners)
        return self.model.config.model_type in TREE_FAMILIES and takes_trees(self.model, run)


def _start_id(model: PreTrainedModel) -> int:
    start = getattr(model.config, "decoder_start_token_id", None)
    return model.generation_config.decoder_start_token_id if start is None else start


def _set_languages(
    tokenizer: PreTrainedTokenizerBase, name: str, source: str | None, target: str | None
) -> int | None:
    """The id of the target language's code, for a model that takes such codes."""
    if not hasattr(tokenizer, "set_tgt_lang_special_tokens"):
        if source or target:
            remedy = "Leave them out; a prompt can name a language"
            raise InputError("this model takes no language codes", remedy, path=name)
        return None
    # M2M100 spells `de` as the token `__de__`; the others use the code itself.
    tokens = getattr(tokenizer, "lang_code_to_token", None) or {
        token: token for token in tokenizer.get_added_vocab() if "_" in token
    }
    if not (source or target) and tokenizer.init_kwargs.get("tgt_lang"):
        source, target = tokenizer.src_lang, tokenizer.tgt_lang  # A model for one pair.
    for code in (source, target):
        if code not in tokens:
            near = [known for known in tokens if code and known[:2] == code[:2].lower()]
            raise InputError(
                f"this model has no language {code!r}" if code else "this model needs languages",
                f"Give source-lang and target-lang, such as {', '.join((near or [*tokens])[:5])}",
                path=name,
            )
    tokenizer.src_lang, tokenizer.tgt_lang = source, target
    return tokenizer.convert_tokens_to_ids(tokens[target])


def at_positions(decoder: PreTrainedModel, positions: Tensor) -> RemovableHandle:
    """A context in which tokens stand at `positions`, [rows, length], and not at their slots."""

    def reorder_embeddings(module: object, args: object, by_slot: Tensor) -> Tensor:
        rows = torch.arange(len(positions), device=positions.device)[:, None]
        return by_slot.expand(*positions.shape, -1)[rows, positions]

    def pass_bias(attention: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        length = positions.shape[1]
        by_slot = attention.compute_bias(length, length)[0]  # [heads, length, length]
        bias = by_slot[:, positions[:, :, None], positions[:, None]].transpose(0, 1)
        return args, {**kwargs, "position_bias": bias.contiguous()}

    if decoder.config.model_type in _RELATIVE:  # The first layer hands its bias on to the others.
        attention = decoder.block[0].layer[0].SelfAttention
        return attention.register_forward_pre_hook(pass_bias, with_kwargs=True)
    return decoder.embed_positions.register_forward_hook(reorder_embeddings)
