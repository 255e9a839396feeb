"""Files with one text for each list: sources, references, translations or one system's output."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.json_fields import JSON_START, as_string, parse_object
from fairseq_ext.lists.spool import Spool
from fairseq_ext.lists.text import (
    MAX_LINE_CHARACTERS,
    MAX_SENTENCE_CHARACTERS,
    display_name,
    excerpt,
    parse_json,
    read_lines,
    too_long,
)

# Where a JSON line may have each kind of text. `text` is taken only if it has none of them.
SOURCE_KEYS = ("source", "src", "src_text", "source_text")
REFERENCE_KEYS = ("reference", "ref", "target", "tgt", "tgt_text", "refA")
OUTPUT_KEYS = ("translation", "hypothesis", "hyp", "mt", "output", "prediction", "completion")
_ID_KEYS = ("id", "doc_id", "segment_id")


class SentenceFile(Spool):
    """Plain lines, or JSON lines, whose texts may hold line breaks.

    A blank last line may be an empty sentence or an editor's leftover, so the file fits any
    count from `filled`, the number of its last line with text, to its length.
    """

    def __init__(
        self, path: StrPath, keys: Sequence[str] = (), text_key: str | None = None
    ) -> None:
        """Without `keys`, every line is plain text. `text_key` goes before them."""
        super().__init__()
        self.name = display_name(path)
        self.filled = self.with_tabs = 0
        self.records: Spool | None = None  # The other keys of each JSON line.
        lines = read_lines(path, limit=MAX_LINE_CHARACTERS if keys else MAX_SENTENCE_CHARACTERS)
        head = list(islice(lines, 1))
        if keys and head and is_record(head[0]):
            self._read_records(chain(head, lines), keys, text_key)
            return
        for line in chain(head, lines):
            if len(line) > MAX_SENTENCE_CHARACTERS:
                raise too_long(MAX_SENTENCE_CHARACTERS, self.name, len(self) + 1)
            self.append(line)
            if text := line.strip():
                self.filled = len(self)
                self.with_tabs += "\t" in text

    def _read_records(
        self, lines: Iterator[str], keys: Sequence[str], text_key: str | None
    ) -> None:
        self.records, key = Spool(), None
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = parse_object(line)
                key = key or _find_key(record, keys, text_key)
                text = as_string(record.pop(key, None), f'"{key}"')
            except InputError as error:
                raise InputError(error.cause, error.remedy, path=self.name, line=number) from None
            if len(text) > MAX_SENTENCE_CHARACTERS:
                raise too_long(MAX_SENTENCE_CHARACTERS, self.name, number)
            self.append(text)
            self.records.append(record)
        self.filled = len(self)

    def fits(self, count: int) -> bool:
        return self.filled <= count <= len(self)


def is_record(line: str) -> bool:
    with suppress(json.JSONDecodeError, InputError):
        return bool(JSON_START.match(line)) and isinstance(parse_json(line), dict)
    return False


def _find_key(record: dict[str, Any], keys: Sequence[str], text_key: str | None) -> str:
    found = [key for key in keys if key in record] or [key for key in ("text",) if key in record]
    if text_key is not None and text_key in record:
        return text_key
    if len(found) == 1 or found[:1] == ["text"]:
        return found[0]
    raise InputError(
        f"it is unclear which key of these JSON lines has the text: {excerpt(', '.join(record))}",
        "Name it with --text-key. A decoder's lists or an LLM's responses go after --nbest",
    )


def check_same_ids(files: Sequence[SentenceFile]) -> None:
    """Files are matched line by line, so where their JSON lines have ids, those must agree."""
    with_records = [(file.name, file.records) for file in files if file.records]
    for name, records in with_records[1:]:
        first_name, first = with_records[0]
        for index in range(min(len(records), len(first))):
            own, other = records[index], first[index]
            for key in _ID_KEYS:
                if key in own and key in other and str(own[key]) != str(other[key]):
                    raise InputError(
                        f'"{key}" is {own[key]!r:.40} here, and {other[key]!r:.40} in {first_name}',
                        "Sort all the files in one order",
                        path=name,
                        line=index + 1,
                    )
