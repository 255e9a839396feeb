"""Text as a translation model reads it, with its prompt and language codes."""

import copy
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.calibration_lists import CHECK_LISTS
from fairseq_ext.engine.tokens import LONGEST_INPUT, plain_tokenizer, truncate
from fairseq_ext.engine.trees.log_probabilities import PairReader, Text
from fairseq_ext.errors import InputError
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.text.masking.alphabet import UNKNOWN

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_LONGEST_SEGMENT = 256  # In tokens. Few models were trained on longer sentences.
_tokenizing = threading.Lock()  # A tokenizer with language codes changes itself in each call.


class TranslationReader(PairReader):
    """Tokenizes pairs for a model whose encoder reads the input and whose decoder the output."""

    max_length: int  # In tokens, of an input and of an output.
    start_id: int  # The decoder's first input.
    end_id: int
    forced_id: int | None = None  # A token that every output begins with, and that is not scored.

    @property
    @abstractmethod
    def count_words(self) -> int:
        """The size of the output's vocabulary."""

    @property
    def has_spellings(self) -> bool:
        """Whether a token adds the same text wherever it stands, which constraints need."""
        return True

    @abstractmethod
    def to_texts(self, outputs: Sequence[Ids]) -> list[str]: ...

    @abstractmethod
    def encode(self, texts: list[str], *, as_output: bool) -> tuple[list[Ids], int]:
        """Token ids with the end of the sentence, and how many of the texts were cut."""

    @cached_property
    def longest_segment(self) -> int:
        """The most tokens in a segment. Half the model's length is left for a longer output."""
        (prompt,), _ = self.encode([""], as_output=False)
        return max(1, min(_LONGEST_SEGMENT, (self.max_length - len(prompt)) // 2))

    def read(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[tuple[Ids, Text]], int]:
        sides, cut = [], 0
        for side, as_output in enumerate((False, True)):
            distinct = list(dict.fromkeys(pair[side] for pair in pairs))
            rows, count = self.encode(distinct, as_output=as_output)
            sides.append(dict(zip(distinct, rows, strict=True)))
            cut += count
        return [(sides[0][a], self.as_text(sides[1][b])) for a, b in pairs], cut

    def storable(self) -> "TranslationReader | None":
        """Return the same reader as plain data, if it has such a form."""
        return None

    def as_text(self, output: Ids) -> Text:
        return (self.start_id, *output), 1 if self.forced_id is None else 2


class HfReader(TranslationReader):
    """The reader of a Hugging Face encoder-decoder. A prompt that lacks the source precedes it."""

    def __init__(
        self, spec: ModelSpec, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase"
    ) -> None:
        spec.refuse_a_tokenizer()
        self.name = name = str(spec)
        self.tokenizer, self.unknown_id = tokenizer, tokenizer.unk_token_id
        self._for_targets, self.end_id = _for_targets(tokenizer), tokenizer.eos_token_id
        self.prompt = (spec.prompt or Prompt()).with_source().for_model(name, tokenizer)
        languages = spec.source_lang, spec.target_lang
        # A Marian model with several target languages reads one of these first.
        self._codes: list[str] = getattr(tokenizer, "supported_language_codes", [])
        if self._codes and spec.target_lang:
            code, (first, *rest) = f">>{spec.target_lang.strip('<>')}<<", self.prompt.parts
            _check_language(name, code, self._codes)
            self.prompt, languages = Prompt((f"{code} {first}", *rest)), (None, None)
        language_id = _set_languages(tokenizer, name, *languages)
        self.max_length = getattr(model.config, "max_position_embeddings", None) or LONGEST_INPUT
        # What the tokenizer adds to a target. Most put a language code first; mBART puts it last.
        special = tokenizer(text_target="")["input_ids"]
        self._language_is_last = special[-1:] == [language_id]
        self.start_id = special[-1] if self._language_is_last else _start_id(model)
        self.forced_id = None if self._language_is_last else language_id

    def encode(self, texts: list[str], *, as_output: bool) -> tuple[list[Ids], int]:
        if not as_output:
            with _tokenizing:
                rows = self.tokenizer(list(map(self.prompt.fill, texts)), verbose=False).input_ids
            return truncate(rows, self.max_length, keep=2 if self._language_is_last else 1)
        with _tokenizing:
            rows = self._for_targets(text_target=texts, verbose=False).input_ids
        return truncate(
            (row[:-1] for row in rows) if self._language_is_last else rows, self.max_length
        )

    def plain_ids(self, texts: list[str], *, as_output: bool) -> list[list[int]]:
        side = {"text_target" if as_output else "text": texts}
        tokenizer = self._for_targets if as_output else self.tokenizer
        with _tokenizing:
            return tokenizer(**side, add_special_tokens=False, verbose=False).input_ids

    @property
    def habits(self) -> tuple[str, Mapping[str, str]]:
        stored = self.tokenizer.init_kwargs
        return stored.get("rare_characters", ""), stored.get("typography", {})

    @property
    def count_words(self) -> int:
        return len(self._for_targets)

    @cached_property
    def _special_ids(self) -> set[int]:
        added = self.tokenizer.added_tokens_decoder.items()
        codes = getattr(self.tokenizer, "lang_token_to_id", {}).values()  # M2M100's are in no list.
        return {*self.tokenizer.all_special_ids, *codes, *(i for i, t in added if t.special)}

    def to_texts(self, outputs: Sequence[Ids]) -> list[str]:
        """Decode outputs to texts, keeping any space that the model wrote before punctuation."""
        with _tokenizing:
            decode = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
            return _decoded(outputs, decode, self._special_ids, self.unknown_id)

    def storable(self) -> "PlainReader | None":
        return PlainReader.of(self)

    @property
    def needs_more_than_ids(self) -> bool:
        """Whether the model's language codes need checks or cuts that a `PlainReader` lacks."""
        return bool(self._codes) or self._language_is_last

    def check_languages(self, inputs: Sequence[Sequence[int]]) -> None:
        codes = set(self.tokenizer.convert_tokens_to_ids(self._codes))
        if len(codes) < 2 or all(row[0] in codes for row in inputs):
            return
        raise InputError(
            "this model has several target languages, and its input names none of them",
            f"Give target-lang, or a prompt such as {', '.join(self._codes[:5])}",
            path=self.name,
        )


@dataclass
class PlainReader(TranslationReader):
    """A storable stand-in for an `HfReader`, which needs only the library `tokenizers`."""

    name: str
    tokenizer_json: str
    prompt: Prompt
    around: list[tuple[list[int], list[int]]]  # The ids before and after an input, and an output.
    unknown_id: int | None
    max_length: int
    start_id: int
    end_id: int
    rare_characters: str
    typography: dict[str, str]
    forced_id: int | None

    @classmethod
    def of(cls, reader: HfReader) -> "PlainReader | None":
        """Make a plain reader from an `HfReader`, or return None if their ids or texts differ."""
        tokenizer = reader.tokenizer
        if not hasattr(tokenizer, "backend_tokenizer") or reader.needs_more_than_ids:
            return None
        around = []
        for side in ({"text": "a"}, {"text_target": "a"}):
            found = tokenizer(**side, return_special_tokens_mask=True)
            ids, is_added = found["input_ids"], found["special_tokens_mask"]
            if all(is_added):
                return None
            around.append((ids[: is_added.index(0)], ids[len(ids) - is_added[::-1].index(0) :]))
        ends = (reader.unknown_id, reader.max_length, reader.start_id, reader.end_id)
        stored = tokenizer.backend_tokenizer.to_str()
        rare, typography = reader.habits
        own = (*ends, rare, dict(typography), reader.forced_id)
        plain = cls(reader.name, stored, reader.prompt, around, *own)
        texts = [text for nbest in CHECK_LISTS for text in nbest.texts]
        texts += ["", " a\n\tb  ", "字 😀", f"a {tokenizer.eos_token}", f"a{tokenizer.unk_token} b"]
        pairs = list(zip(texts, texts, strict=True))
        outputs, _ = reader.encode(texts, as_output=True)
        is_same = plain.read(pairs) == reader.read(pairs)
        is_same = is_same and plain.to_texts(outputs) == reader.to_texts(outputs)
        return replace(plain) if is_same else None  # The copy lacks the loaded tokenizer.

    def encode(self, texts: list[str], *, as_output: bool) -> tuple[list[Ids], int]:
        before, after = self.around[as_output]
        texts = texts if as_output else list(map(self.prompt.fill, texts))
        rows = self.plain_ids(texts, as_output=as_output)
        return truncate(([*before, *row, *after] for row in rows), self.max_length)

    def plain_ids(self, texts: list[str], *, as_output: bool) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def to_texts(self, outputs: Sequence[Ids]) -> list[str]:
        decode = partial(self._tokenizer.decode, skip_special_tokens=False)
        return _decoded(outputs, decode, self._special_ids, self.unknown_id)

    @property
    def habits(self) -> tuple[str, Mapping[str, str]]:
        return self.rare_characters, self.typography

    @property
    def count_words(self) -> int:
        return self._tokenizer.get_vocab_size()

    @cached_property
    def _special_ids(self) -> set[int]:
        return {
            i for i, token in self._tokenizer.get_added_tokens_decoder().items() if token.special
        }

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return plain_tokenizer(self.tokenizer_json)


def _decoded(
    outputs: Sequence[Ids],
    decode: Callable[[list[int]], str],
    special: set[int],
    unknown: int | None,
) -> list[str]:
    """Decode outputs without their special tokens, but mark where the unknown token stands."""
    texts = [decode([t for t in output if t == unknown or t not in special]) for output in outputs]
    spelled = "" if unknown is None else decode([unknown])
    return [text.replace(spelled, UNKNOWN) for text in texts] if spelled else texts


def _for_targets(tokenizer: "PreTrainedTokenizerBase") -> "PreTrainedTokenizerBase":
    """Return the tokenizer for target texts.

    FSMT's has no mode for targets, though they have their own language and vocabulary.
    """
    if not hasattr(tokenizer, "tgt_vocab_size"):
        return tokenizer
    turned = copy.copy(tokenizer)
    turned.encoder = {token: index for index, token in tokenizer.decoder.items()}
    turned.src_lang = tokenizer.tgt_lang
    return turned


def _start_id(model: "PreTrainedModel") -> int:
    start = getattr(model.config, "decoder_start_token_id", None)
    return model.generation_config.decoder_start_token_id if start is None else start


def _set_languages(
    tokenizer: "PreTrainedTokenizerBase", name: str, source: str | None, target: str | None
) -> int | None:
    """Set a tokenizer's languages, and return the target code's id, or None if it takes none."""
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
        tokenizer.legacy_behaviour = False  # NLLB was trained with the code first, not last.
    tokenizer.src_lang, tokenizer.tgt_lang = source, target
    return tokenizer.convert_tokens_to_ids(tokens[target])


def _check_language(name: str, code: str | None, known: list[str]) -> None:
    if code not in known:
        start = (code or "").strip("<>")[:2].lower()
        near = [each for each in known if each.strip("<>")[:2] == start]
        raise InputError(
            f"this model has no language {code!r}" if code else "this model needs languages",
            f"Give source-lang and target-lang, such as {', '.join((near or known)[:5])}",
            path=name,
        )
