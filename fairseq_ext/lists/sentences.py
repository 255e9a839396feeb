"""Files with one text for each list: sources, references, translations or one system's output."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from fairseq_ext.errors import InputError, located
from fairseq_ext.files import StrPath, needing_room
from fairseq_ext.lists.json_fields import JSON_START, as_string, parse_object
from fairseq_ext.lists.lines import (
    MAX_LINE_CHARACTERS,
    MAX_SENTENCE_CHARACTERS,
    display_name,
    excerpt,
    in_chunks,
    parse_json,
    read_lines,
    too_long,
)
from fairseq_ext.lists.nbest import LIST_ID
from fairseq_ext.lists.other_formats import HEAD_LINES, check_is_text, is_wmt_xml
from fairseq_ext.lists.spool import Spool
from fairseq_ext.lists.wmt_xml import Segment, read_segments
from fairseq_ext.lists.writing import has_line_break
from fairseq_ext.text.unicode_forms import Forms

# Where a JSON line may have each kind of text. `text` is taken only if it has none of them.
SOURCE_KEYS = ("source", "src", "src_text", "source_text")
REFERENCE_KEYS = ("reference", "ref", "target", "tgt", "tgt_text", "refA")
OUTPUT_KEYS = ("translation", "hypothesis", "hyp", "mt", "output", "prediction", "completion")
_ID_KEYS = ("id", "doc_id", "segment_id")


class SentenceFile(Spool):
    """The texts of a file of plain lines, or of JSON lines whose texts may hold line breaks.

    A blank last line may be an empty sentence or an editor's leftover, so the file fits any
    count from `filled`, the number of its last line with text, to its length.
    """

    def __init__(self, name: str, *, has_records: bool = False) -> None:
        super().__init__()
        self.name, self.author = name, ""  # A file of WMT's names the system that wrote it.
        self.filled = self.with_tabs = 0
        self.first_with_line_break = 0  # The number of its line in the file, if there is one.
        self.records = Spool() if has_records else None  # The other keys of each JSON line.
        self.forms = Forms()

    def add(self, text: str, line: int, record: dict[str, Any] | None = None) -> None:
        if len(text) > MAX_SENTENCE_CHARACTERS:
            raise too_long(MAX_SENTENCE_CHARACTERS, self.name, line)
        self.append(text)
        self.forms.add(text)
        if not self.first_with_line_break and has_line_break(text):
            self.first_with_line_break = line
        if self.records is not None:
            self.records.append(record)
            self.filled = len(self)
        elif stripped := text.strip():
            self.filled = len(self)
            self.with_tabs += "\t" in stripped

    @property
    def ids(self) -> list[object]:
        """The id of each JSON line, or None where it has none. A pick has the id of its list."""
        records = [self.records[index] for index in range(len(self))] if self.records else []
        return [record.get(LIST_ID, record.get("id")) for record in records]

    def fits(self, count: int) -> bool:
        return self.filled <= count <= len(self)


def read_sentences(path: StrPath, keys: Sequence[str], text_key: str | None = None) -> SentenceFile:
    """Read a file with one text for each list, from plain lines, JSON lines or WMT's XML.

    `keys` says which kind of text is wanted, and `text_key` goes before them in JSON lines. Without
    `keys`, every line is plain text.
    """
    first, *others = read_versions(path, keys, text_key)
    if others:
        authors = ", ".join(file.author for file in (first, *others))
        cause = f"holds several texts for a segment, from {excerpt(authors)}"
        raise InputError(cause, "Give a file with one of them", path=first.name)
    return first


@needing_room()
def read_versions(path: StrPath, keys: Sequence[str], text_key: str | None) -> list[SentenceFile]:
    """Read a file as `read_sentences` does, but return each reference or system of WMT's XML."""
    name = display_name(path)
    lines = read_lines(path, limit=MAX_LINE_CHARACTERS if keys else MAX_SENTENCE_CHARACTERS)
    head = next(in_chunks(islice(lines, HEAD_LINES), len, MAX_SENTENCE_CHARACTERS), [])
    lines = chain(head, lines)
    if keys and is_wmt_xml(head):
        return _from_segments(read_segments(lines, name), name, keys)
    check_is_text(head if keys else [], name)
    if keys and head and is_record(head[0]):
        return [_from_records(lines, name, keys, text_key)]
    file = SentenceFile(name)
    for number, line in enumerate(lines, 1):
        file.add(line, number)
    return [file]


def _from_records(
    lines: Iterator[str], name: str, keys: Sequence[str], text_key: str | None
) -> SentenceFile:
    file, key = SentenceFile(name, has_records=True), None
    for number, line in enumerate(lines, 1):
        if line.strip():
            with located(name, number):
                record = parse_object(line)
                key = key or find_key(record, keys, text_key)
                file.add(as_string(record.pop(key, None), f'"{key}"'), number, record)
    return file


def _from_segments(
    segments: dict[str, Segment], name: str, keys: Sequence[str]
) -> list[SentenceFile]:
    element = {SOURCE_KEYS: "src", REFERENCE_KEYS: "ref"}.get(tuple(keys), "hyp")
    authors = (who for each in segments.values() for part, who in each.texts if part == element)
    files = {author: SentenceFile(name, has_records=True) for author in dict.fromkeys(authors)}
    if not files:
        raise InputError(f"has no <{element}> with a <seg>", "Give a file that has", path=name)
    for number, (key, segment) in enumerate(segments.items(), 1):
        source = next((text for (part, _), text in segment.texts.items() if part == "src"), None)
        about = {"source": source, "document": segment.document, "domain": segment.domain}
        record = {"segment_id": key} | {field: text for field, text in about.items() if text}
        for author, file in files.items():
            file.author = author
            file.add(segment.texts.get((element, author), ""), number, record)
    return list(files.values())


def is_record(line: str) -> bool:
    with suppress(json.JSONDecodeError, InputError):
        return bool(JSON_START.match(line)) and isinstance(parse_json(line), dict)
    return False


def find_key(record: dict[str, Any], keys: Sequence[str], text_key: str | None) -> str:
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
    """Refuse files whose JSON lines disagree in their ids, since files match line by line."""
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


def in_order_of(file: SentenceFile, ids: Sequence[int | str]) -> list[int]:
    """Return the index of each list's text, in a file that has one text for each list.

    Texts with ids are matched by them. Where the lists are only numbered, ids of another kind
    say nothing, and the lines' order holds.
    """
    if not (given := file.ids) or None in given:
        return list(range(len(ids)))
    own, wanted = list(map(str, given)), list(map(str, ids))
    places: dict[str, int] = {}
    for index, key in enumerate(own):
        if places.setdefault(key, index) != index:
            remedy = "Give one translation for each list, and join each shard once"
            raise InputError(
                f"the id {excerpt(key)} is here twice", remedy, path=file.name, line=index + 1
            )
    if list(ids) == list(range(len(ids))) and places.keys() != set(wanted):
        if not all(key.isdecimal() and len(key) < 19 for key in own):
            return list(range(len(ids)))
        wanted = [str(min(map(int, own)) + index) for index in range(len(ids))]
    if missing := [key for key in wanted if key not in places]:
        remedy = "Give the output of `rerank` for the same lists"
        raise InputError(
            f"has no translation with the id {excerpt(missing[0])}", remedy, path=file.name
        )
    return [places[key] for key in wanted]
