"""Text as a fairseq model reads it. This needs no import of fairseq, which takes seconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from sentencepiece import SentencePieceProcessor

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.tokens import truncate
from fairseq_ext.engine.trees.log_probabilities import Text
from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import read_lines
from fairseq_ext.models.translation.tokenizer import TranslationReader
from fairseq_ext.text.masking.alphabet import UNKNOWN

# Each of fairseq's dictionaries begins with these.
BEGINNING_ID, PADDING_ID, END_ID, UNKNOWN_ID = range(4)
SENTENCEPIECE_FILE, CODES_FILE = "sentencepiece.bpe.model", "bpecodes"


class _Splitter(NamedTuple):
    split: Callable[[str], list[str]]
    join: Callable[[list[str]], str]


@dataclass
class FairseqReader(TranslationReader):
    """Turns text into the ids of a fairseq model's dictionaries, and back.

    `languages` and `symbols` are the source's and the target's. A language model has one of each.
    """

    name: str
    languages: list[str]
    symbols: list[list[str]]
    subword_files: dict[str, str]  # A SentencePiece model read as Latin-1, or BPE codes, or none.
    tokenizer: str | None
    max_length: int
    adds_beginning: bool = False  # As a language model with --add-bos-token does.

    unknown_remedy = "Put its sentencepiece.bpe.model or bpecodes beside it, or add tokenizer=moses"
    unknown_id, start_id, end_id = UNKNOWN_ID, END_ID, END_ID

    def __post_init__(self) -> None:
        if self.tokenizer not in (None, "moses"):
            cause = f"unknown tokenizer {self.tokenizer!r}"
            raise InputError(cause, "Use tokenizer=moses, or leave it out")
        self.needs_input = len(self.symbols) == 2

    def encode(self, texts: list[str], *, as_output: bool) -> tuple[list[Ids], int]:
        rows = self.plain_ids(texts, as_output=as_output)
        return truncate(([*row, END_ID] for row in rows), self.max_length - self.adds_beginning)

    def plain_ids(self, texts: list[str], *, as_output: bool) -> list[list[int]]:
        side = -1 if as_output else 0
        split, ids = self._splitters[side].split, self._ids[side]
        return [[ids.get(symbol, UNKNOWN_ID) for symbol in split(text)] for text in texts]

    def as_text(self, output: Ids) -> Text:
        if self.adds_beginning:
            return (BEGINNING_ID, END_ID, *output), 2
        return super().as_text(output)

    def to_texts(self, outputs: Sequence[Ids]) -> list[str]:
        symbols, join = self.symbols[-1], self._splitters[-1].join
        rows = ([t for t in output if t >= UNKNOWN_ID] for output in outputs)
        return [join([UNKNOWN if t == UNKNOWN_ID else symbols[t] for t in row]) for row in rows]

    def storable(self) -> "FairseqReader":
        return replace(self)  # The copy lacks what was loaded.

    @property
    def count_words(self) -> int:
        return len(self.symbols[-1])

    @property
    def has_spellings(self) -> bool:
        """Whether each token has a fixed text. With BPE codes or Moses, its neighbours count."""
        return not (self.tokenizer or CODES_FILE in self.subword_files)

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        """Each side's ids by symbol, without the special ones: `</s>` in a text must not end it."""
        return [{s: i for i, s in enumerate(own) if i > UNKNOWN_ID} for own in self.symbols]

    @cached_property
    def _splitters(self) -> list[_Splitter]:
        subwords = _subwords(self.subword_files)
        if not self.tokenizer:
            return [subwords]
        return [_after_moses(subwords, language) for language in self.languages]


def read_subword_file(path: Path) -> dict[str, str]:
    """Return the `subword_files` of a `FairseqReader`, from a file that is checked."""
    if path.suffix == ".model":
        files = {SENTENCEPIECE_FILE: path.read_bytes().decode("latin-1")}
    else:
        files = {CODES_FILE: "\n".join([*_checked_codes(path), ""]).encode().decode("latin-1")}
    try:
        _subwords(files)
    except RuntimeError:
        cause, remedy = "this is not a SentencePiece model", "Copy it again"
        raise InputError(cause, remedy, path=path) from None
    except ImportError:
        cause, remedy = "BPE codes need subword-nmt", "Run `pip install subword-nmt`"
        raise InputError(cause, remedy, path=path) from None
    return files


def _checked_codes(path: Path) -> list[str]:
    lines = [line for line in read_lines(path) if line.strip()]
    if lines and all(line.count(" ") == 2 for line in lines):
        # fastBPE's codes are those of subword-nmt's version 0.2, with a count after each.
        lines = ["#version: 0.2", *(line.rpartition(" ")[0] for line in lines)]
    for number, line in enumerate(lines or [""], 1):
        if line.count(" ") != 1:  # subword-nmt would end the process.
            remedy = "Give the codes that subword-nmt or fastBPE learned"
            raise InputError("expected a pair of symbols", remedy, path=path, line=number)
    return lines


def _subwords(files: dict[str, str]) -> _Splitter:
    if SENTENCEPIECE_FILE in files:
        model = SentencePieceProcessor(model_proto=files[SENTENCEPIECE_FILE].encode("latin-1"))
        return _Splitter(partial(model.encode, out_type=str), model.decode_pieces)
    if CODES_FILE not in files:
        return _Splitter(str.split, " ".join)
    from subword_nmt.apply_bpe import BPE

    codes = BPE(StringIO(files[CODES_FILE].encode("latin-1").decode()))
    return _Splitter(
        lambda text: codes.segment_tokens(text.split()),
        lambda symbols: " ".join([*symbols, ""]).replace("@@ ", "").rstrip(),
    )


def _after_moses(subwords: _Splitter, language: str) -> _Splitter:
    """Return a splitter that first tokenizes as fairseq's `--tokenizer moses` does."""
    from sacremoses import MosesDetokenizer, MosesTokenizer

    tokenize, detokenize = MosesTokenizer(language).tokenize, MosesDetokenizer(language).detokenize
    return _Splitter(
        lambda text: subwords.split(tokenize(text, aggressive_dash_splits=True, return_str=True)),
        lambda symbols: detokenize(subwords.join(symbols).split()),
    )
