"""Text as a Hugging Face translation model reads it, with its prompt and language codes."""

import logging

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from fairseq_ext.errors import InputError
from fairseq_ext.nn.batching import Ids, truncate

logger = logging.getLogger(__name__)

_LONGEST_INPUT = 1024  # For models with relative positions, which state no limit.


class TranslationTokenizer:
    """`prompt` goes before the input, or around it if it holds `{text}`."""

    def __init__(
        self,
        name: str,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        prompt: str | None,
        languages: tuple[str | None, str | None],
    ) -> None:
        if prompt is None and model.config.model_type == "t5":
            logger.warning(f'{name} may need a prompt such as "translate English to German: ".')
        self.name, self.tokenizer, self.prompt = name, tokenizer, prompt or ""
        language_id = _set_languages(tokenizer, name, *languages)
        self.max_length = getattr(model.config, "max_position_embeddings", None) or _LONGEST_INPUT
        # What the tokenizer adds to a target. Most put a language code first; mBART puts it last.
        special = tokenizer(text_target="")["input_ids"]
        self._language_is_last = special[-1:] == [language_id]
        self.start_id: int = special[-1] if self._language_is_last else _start_id(model)
        self.forced_id = None if self._language_is_last else language_id

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        return self.cut(self.whole_rows(texts, as_target=as_target), self.name, as_target=as_target)

    def whole_rows(self, texts: list[str], *, as_target: bool) -> list[list[int]]:
        if as_target:
            rows = self.tokenizer(text_target=texts, verbose=False)["input_ids"]
            return [row[:-1] for row in rows] if self._language_is_last else rows
        before, _, after = self.prompt.partition("{text}")
        return self.tokenizer([before + text + after for text in texts], verbose=False)["input_ids"]

    def cut(self, rows: list[list[int]], name: str | None, *, as_target: bool) -> list[Ids]:
        keep = 1 + (self._language_is_last and not as_target)
        return truncate(rows, self.max_length, name, keep=keep)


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
