"""A causal model's training text as memory-mapped tokens, each document with its end token."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import MAX_LINE_CHARACTERS, excerpt, in_chunks, parse_json, read_lines
from fairseq_ext.models.lm.tokenizer import LmTokenizer
from fairseq_ext.training.cache import Chunk, Columns, cached_columns
from fairseq_ext.training.progress import progress_bar
from fairseq_ext.training.split_files import file_key, find_file, require_file

CHUNK_CHARACTERS = 1_000_000
PIECE_CHARACTERS = 100_000
_FIELDS = "Write an object with `text`, or with `prompt` and `completion`, on each line"


class _Piece(NamedTuple):
    """A document, or a part of one that is too long to tokenize at once."""

    prompt: str
    text: str
    is_last: bool = True


def find_split(folder: str, split: str) -> Path:
    text = Path(folder) / f"{split}.txt"
    records = find_file(text.with_name(f"{split}.jsonl"))
    if records and find_file(text):
        raise InputError(f"stands beside {text.name}", "Remove one of the two", path=records)
    return records or require_file(text, f"a text on each line (or write {split}.jsonl)")


def tokenize_documents(
    path: Path, tokenizer: LmTokenizer, cache_dir: str | None, *, join_lines: bool
) -> Columns:
    """Tokenize a file of training documents, or take the result from the cache.

    The columns are `ids`, `is_label` (false in a prompt), `document_offsets` and `starts`.

    A document is a JSON record, a line, or with `join_lines` the lines up to a blank one.
    """
    is_json = path.name.endswith((".jsonl", ".jsonl.gz"))
    read = _records if is_json else _paragraphs if join_lines else _lines

    def build() -> Iterator[Chunk]:
        lines = read_lines(path, limit=MAX_LINE_CHARACTERS)
        progress = progress_bar(lines, f"tokenizing {path.name}", "lines")
        return _tokenize(read(iter(progress), path), tokenizer)

    key = ("documents", file_key(path), read.__name__, tokenizer.fingerprint)
    columns = cached_columns(cache_dir, key, build)
    if not len(columns["ids"]):
        raise InputError("holds no text", "Write an example on each line", path=path)
    return columns


def _tokenize(pieces: Iterator[_Piece], tokenizer: LmTokenizer) -> Iterator[Chunk]:
    open_document = 0  # How many tokens it has so far.
    chunks = in_chunks(pieces, lambda p: len(p.prompt) + len(p.text) + 1, CHUNK_CHARACTERS)
    for chunk in chain(chunks, [[]]):  # An empty file gets its columns too.
        rows, labels, sizes, starts = [], [], [], []
        encoded = tokenizer.encode([(piece.prompt, piece.text) for piece in chunk])
        for piece, ((start, *ids), given) in zip(chunk, encoded, strict=True):
            rows.append([*ids, tokenizer.end] if piece.is_last else ids)
            labels.append([False] * (given - 1) + [True] * (len(rows[-1]) - given + 1))
            open_document += len(rows[-1])
            if piece.is_last:
                sizes.append(open_document)
                starts.append(start if open_document == len(rows[-1]) else tokenizer.start)
                open_document = 0
        yield {
            "ids": np.fromiter(chain.from_iterable(rows), dtype=np.int32),
            "is_label": np.fromiter(chain.from_iterable(labels), dtype=bool),
            "starts": np.array(starts, dtype=np.int32),
            "document_sizes": np.array(sizes, dtype=np.int64),
        }


def _lines(lines: Iterator[str], path: Path) -> Iterator[_Piece]:
    return (_Piece("", line) for line in lines if line.strip())


def _paragraphs(lines: Iterator[str], path: Path) -> Iterator[_Piece]:
    held: list[str] = []
    size = 0
    for line in chain(lines, [""]):
        is_blank = not line.strip()
        if held and (is_blank or size >= PIECE_CHARACTERS):
            yield _Piece("", "\n".join(held) + ("" if is_blank else "\n"), is_blank)
            held, size = [], 0
        if not is_blank:
            held.append(line)
            size += len(line)


def _records(lines: Iterator[str], path: Path) -> Iterator[_Piece]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield _record(line)
            except InputError as error:
                raise InputError(error.cause, _FIELDS, path=path, line=number) from None


def _record(line: str) -> _Piece:
    try:
        record = parse_json(line)
    except json.JSONDecodeError:
        raise InputError("this is not valid JSON") from None
    if not isinstance(record, dict):
        raise InputError("this is not a JSON object")
    # A table that was saved as JSON has every column in every row, some of them null.
    names = [name for name in ("prompt", "completion", "text") if record.get(name) is not None]
    if all(value is None for value in record.values()):
        raise InputError("this object is empty, or all its values are null")
    if names not in (["text"], ["prompt", "completion"]):
        raise InputError(f"found the fields {excerpt(', '.join(names or record))}")
    for name in names:
        if not isinstance(record[name], str):
            raise InputError(f"`{name}` is {excerpt(json.dumps(record[name]))}, not a string")
        try:
            record[name].encode()
        except UnicodeEncodeError:
            raise InputError(f"`{name}` holds half of a \\u surrogate pair") from None
    return _Piece(record.get("prompt") or "", record[names[-1]])
