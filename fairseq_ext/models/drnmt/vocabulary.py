"""A fairseq dictionary and the sentencepiece model whose pieces it numbers."""

import base64
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)
MASK_SYMBOL = "<mask>"
_OVERWRITE = " #fairseq:overwrite"


@dataclass(frozen=True)
class Vocabulary:
    """Training reads binarised text, so it has no sentencepiece model."""

    symbols: list[str]
    sentencepiece: bytes = b""

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        record = json.loads(text)
        return cls(record["symbols"], base64.b64decode(record["sentencepiece"]))

    def to_json(self) -> str:
        model = base64.b64encode(self.sentencepiece).decode()
        return json.dumps({"symbols": self.symbols, "sentencepiece": model})

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The ids that fairseq-preprocess gives to each text's pieces, without the end symbol."""
        pieces = self._processor.encode(texts, out_type=str, num_threads=1)
        return [[self._ids.get(word, UNK) for word in " ".join(row).split()] for row in pieces]

    def known_share(self) -> float:
        """How much of the smaller of the two, dictionary or sentencepiece model, the other has."""
        processor = self._processor
        pieces = set(processor.id_to_piece(list(range(len(processor)))))
        return len(pieces & self._ids.keys()) / min(len(pieces), len(self._ids))

    @cached_property
    def _processor(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self.sentencepiece)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}


def read_symbols(path: StrPath) -> list[str]:
    """The symbols of a dict.txt by id. fairseq's own reader would cost its slow import."""
    remedy = "Give the dict.txt that the data was binarised with"
    symbols = list(SPECIAL_SYMBOLS)
    seen = set(symbols)
    for number, line in enumerate(_read(path, remedy).splitlines(), 1):
        try:
            entry = line.decode().rstrip()
            symbol, count = entry.removesuffix(_OVERWRITE).rsplit(" ", 1)
            int(count)
        except ValueError:
            cause = "expected a symbol and its count, in UTF-8"
            raise InputError(cause, remedy, path=path, line=number) from None
        if symbol in seen and not entry.endswith(_OVERWRITE):
            raise InputError(f"the symbol {symbol!r} comes twice", remedy, path=path, line=number)
        symbols.append(symbol)
        seen.add(symbol)
    return symbols if MASK_SYMBOL in seen else [*symbols, MASK_SYMBOL]


def read_sentencepiece(path: StrPath) -> bytes:
    remedy = "Give the sentencepiece model that the data was prepared with"
    model = _read(path, remedy)
    try:
        SentencePieceProcessor().load_from_serialized_proto(model)
    except RuntimeError:
        raise InputError("this is not a sentencepiece model", remedy, path=path) from None
    return model


def _read(path: StrPath, remedy: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", remedy, path=path) from None
