"""Text as a Hugging Face translation model reads it, with its prompt and language codes."""

import logging
from collections.abc import Sequence

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from fairseq_ext.engine.batching import Ids, truncate
from fairseq_ext.engine.unknown_tokens import unknown_token_faults
from fairseq_ext.errors import InputError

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
        self.name, self.tokenizer = name, tokenizer
        self.prompt = (prompt or "").replace("{source}", "{text}")
        # A Marian model with several target languages reads one of these first.
        self._codes: list[str] = getattr(tokenizer, "supported_language_codes", [])
        if self._codes and languages[1]:
            code = f">>{languages[1].strip('<>')}<<"
            _check_language(name, code, self._codes)
            self.prompt, languages = f"{code} {self.prompt}", (None, None)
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

    def faults(self, inputs: list[str], outputs: list[str], *, reverse: bool) -> list[str]:
        read = self.whole_rows(inputs, as_target=False)
        # The prompt and the special tokens are always known, and would hide the rest.
        own = self.tokenizer(inputs, add_special_tokens=False, verbose=False)["input_ids"]
        written = self.whole_rows(outputs, as_target=True)
        sources, hypotheses = (written, own) if reverse else (own, written)
        unknown = unknown_token_faults(sources, hypotheses, self.tokenizer.unk_token_id)
        return unknown + self.language_faults(read)

    def language_faults(self, inputs: Sequence[Sequence[int]]) -> list[str]:
        codes = set(self.tokenizer.convert_tokens_to_ids(self._codes))
        if len(codes) < 2 or all(row[0] in codes for row in inputs):
            return []
        return [
            "this model has several target languages, and its input names none of them. Give "
            f"target-lang, or a prompt such as {', '.join(self._codes[:5])}."
        ]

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
        _check_language(name, code, list(tokens))
    if hasattr(tokenizer, "legacy_behaviour"):
        tokenizer.legacy_behaviour = (
            False  # It puts the code last, and NLLB was trained with it first.
        )
    tokenizer.src_lang, tokenizer.tgt_lang = source, target
    return tokenizer.convert_tokens_to_ids(tokens[target])


def _check_language(name: str, code: str | None, known: list[str]) -> None:
    if code not in known:
        near = [
            each for each in known if code and each.strip("<>")[:2] == code.strip("<>")[:2].lower()
        ]
        raise InputError(
            f"this model has no language {code!r}" if code else "this model needs languages",
            f"Give source-lang and target-lang, such as {', '.join((near or known)[:5])}",
            path=name,
        )
