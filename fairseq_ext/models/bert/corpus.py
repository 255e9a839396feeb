"""A text file as memory-mapped token ids, with the bounds of its lines and documents."""

import hashlib
import logging
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from fairseq_ext.engine.tokens import plain_tokenizer
from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.lines import MAX_LINE_CHARACTERS, in_chunks, read_lines
from fairseq_ext.training.cache import Chunk, Columns, cached_columns
from fairseq_ext.training.progress import progress_bar
from fairseq_ext.training.split_files import file_key

logger = logging.getLogger(__name__)

CHUNK_CHARACTERS = 1_000_000


class TextCorpus:
    """A tokenized text file, as lines and documents.

    Blank lines end documents. No line or document is empty, and no special token is added.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns  # The only attribute, so that a data worker gets no copy of the ids.

    ids = property(lambda self: self.columns["ids"])  # [tokens]
    word_starts = property(lambda self: self.columns["word_starts"])  # [tokens], as booleans
    line_offsets = property(lambda self: self.columns["line_offsets"])  # [lines + 1], in tokens
    document_offsets = property(lambda self: self.columns["document_offsets"])  # counted in lines


def tokenize_text(path: Path, tokenizer_json: str, cache_dir: str | None) -> TextCorpus:
    """Tokenize a text file, unless the cache has this content under this tokenizer."""
    key = ("text", file_key(path), hashlib.sha256(tokenizer_json.encode()).hexdigest())
    columns = cached_columns(cache_dir, key, lambda: _tokenize(path, tokenizer_json))
    if not len(columns["ids"]):
        raise InputError("holds no text", "Write a sentence on each line", path=path)
    if skipped := columns["skipped"].sum():
        logger.warning(
            "%s: skipped %s in which the tokenizer finds nothing", path, counted(skipped, "line")
        )
    return TextCorpus(columns)


def _tokenize(path: Path, tokenizer_json: str) -> Iterator[Chunk]:
    tokenizer = plain_tokenizer(tokenizer_json)
    open_document = 0  # How many lines it has so far.
    text = progress_bar(
        read_lines(path, limit=MAX_LINE_CHARACTERS), f"tokenizing {path.name}", "lines"
    )
    # A line of white space counts as empty, and an empty line ends the last document.
    ended = (line if line.strip() else "" for line in chain(text, [""]))
    for lines in in_chunks(ended, lambda line: len(line) + 1, CHUNK_CHARACTERS):
        ids, word_starts, document_sizes, skipped = [], [], [], 0
        encodings = tokenizer.encode_batch(lines, add_special_tokens=False)
        for line, encoding in zip(lines, encodings, strict=True):
            if len(encoding):
                ids.append(encoding.ids)
                word_starts += [a != b for a, b in pairwise([-1, *encoding.word_ids])]
                open_document += 1
            elif line:
                skipped += 1
            elif open_document:
                document_sizes.append(open_document)
                open_document = 0
        yield {
            "ids": np.fromiter(chain.from_iterable(ids), dtype=np.int32),
            "word_starts": np.array(word_starts, dtype=bool),
            "line_sizes": np.array([len(line) for line in ids], dtype=np.int64),
            "document_sizes": np.array(document_sizes, dtype=np.int64),
            "skipped": np.array([skipped]),
        }
