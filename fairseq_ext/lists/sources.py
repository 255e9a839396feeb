"""Sources that are yet to be translated, with the ids and other keys of their JSON lines."""

import re
from collections.abc import Iterator

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.formats.base import failed_list
from fairseq_ext.lists.json_fields import as_string, parse_object
from fairseq_ext.lists.lines import MAX_SENTENCE_CHARACTERS, check_line, display_name, read_lines
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.other_formats import check_is_text
from fairseq_ext.lists.sentences import SOURCE_KEYS, find_key, is_record, read_sentences
from fairseq_ext.lists.writing import has_line_break, source_with_line_break

_STARTS_A_RECORD = re.compile(r'\s*\{\s*"[^"]*"\s*:')


class Source(NBestList):
    """A list that has no hypotheses yet. For a bad line it has an `error` and no source."""


def read_sources(path: StrPath, text_key: str | None, *, as_lines: bool) -> list[Source]:
    """Read every source, also blank ones at the end, so that the output has as many lines.

    With `as_lines`, the translations go to a file of lines, and so a line break is refused.
    """
    file = read_sentences(path, SOURCE_KEYS, text_key)
    if not file.filled:
        raise InputError("holds no sentences", "Give one on each line", path=file.name)
    if as_lines and file.first_with_line_break:
        raise source_with_line_break(file.name, file.first_with_line_break)
    records = file.records
    return [Source(i, [], file[i], extra=records[i] if records else {}) for i in range(len(file))]


def stream_sources(
    path: StrPath, text_key: str | None, *, as_lines: bool = False
) -> Iterator[Source]:
    """Yield each source as soon as its line comes. A bad line does not end the stream."""
    name, key, has_records, position = display_name(path), None, None, 0
    for number, line in enumerate(read_lines(path, checks=False), 1):
        if has_records is None:
            check_is_text([line], name)
            has_records = is_record(line) or bool(_STARTS_A_RECORD.match(line))
        if has_records and not line.strip():
            continue
        text, record = line, {}
        try:
            check_line(line, MAX_SENTENCE_CHARACTERS, name, number)
            if has_records:
                record = parse_object(line)
                key = key or find_key(record, SOURCE_KEYS, text_key)
                text = as_string(record.pop(key, None), f'"{key}"')
            if as_lines and has_line_break(text):
                raise source_with_line_break(name, number)
        except InputError as error:
            failure = failed_list(position, error, name, number).extra
            yield Source(position, [], extra=record | failure)
        else:
            yield Source(position, [], text, extra=record)
        position += 1
