"""The file that names each source's document, and perhaps its domain."""

from fairseq_ext.errors import InputError, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.sentences import SentenceFile, read_sentences
from fairseq_ext.lists.tables import DELIMITERS, HEADER_LINES, cells, find_header

_DOCUMENT = {"document": ("doc", "doc_id", "docid", "document_id")}


def read_documents(path: StrPath) -> SentenceFile:
    """Each text of the result is `domain<tab>document`, where the domain may be empty."""
    file = read_sentences(path, ())
    lines, found = [file[index] for index in range(file.filled)], SentenceFile(file.name)
    with located(file.name):
        rows = _rows(lines)
    while rows and not rows[-1][1]:
        rows.pop()
    for number, row in rows:
        if not (1 <= len(row) <= 2 and row[-1]):
            shown = excerpt(lines[number - 1])
            cause = f"expected `domain<tab>document` or a document's name, found {shown}"
            raise InputError(cause, "Fix the line", path=file.name, line=number)
        found.add("\t".join(["", *row][-2:]), number)
    return found


def _rows(lines: list[str]) -> list[tuple[int, list[str]]]:
    if header := find_header(lines[:HEADER_LINES], {"domain": (), **_DOCUMENT}):
        return list(header.rows(lines))
    first = 1 if lines and lines[0].lower().startswith("sep=") else 0
    filled = [line for line in lines[first:] if line.strip(f" {DELIMITERS}")]
    # A document's name may hold a comma, so one parts the cells only if every line has it.
    usual = (mark for mark in DELIMITERS if all(mark in line for line in filled))
    delimiter = "\t" if any("\t" in line for line in filled) else next(usual, "\t")
    if lines and cells(lines[0].lower(), delimiter) == ["document"] and lines[1:2] != lines[:1]:
        first = 1
    return [(number, cells(line, delimiter)) for number, line in enumerate(lines, 1)][first:]
