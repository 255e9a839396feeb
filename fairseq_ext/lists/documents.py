"""The file that names each source's document, and perhaps its domain."""

from unicodedata import normalize

from fairseq_ext.errors import InputError, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.sentences import SentenceFile, read_sentences
from fairseq_ext.lists.tables import DELIMITERS, find_delimiter, find_header, read_rows

_DOCUMENT = {"document": ("doc", "doc_id", "docid", "document_id")}


class Domains:
    """Gives one spelling to domain names that differ only in letter case or Unicode form."""

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}

    def first_spelling(self, name: str) -> str:
        return self._spellings.setdefault(normalize("NFKC", name.casefold()), name)


def read_documents(path: StrPath) -> SentenceFile:
    """Read each source's document as `domain<tab>document`, where the domain may be empty."""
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
        found.add(normalize("NFC", "\t".join(["", *row][-2:])), number)
    return found


def _rows(lines: list[str]) -> list[tuple[int, list[str]]]:
    if header := find_header(lines, {"domain": (), **_DOCUMENT}):
        return list(header.rows(lines))
    # A document's name may hold a comma, so one parts the cells only if every line has it.
    filled = [line for line in lines if line.strip(f" {DELIMITERS}")]
    marks = "".join(mark for mark in DELIMITERS if all(mark in line for line in filled))
    rows = list(read_rows(lines, find_delimiter(filled, marks)))
    first = [[cell.lower() for cell in row] for _, row in rows[:2]]
    has_title = first[:1] == [["document"]] and first[1:] != first[:1]
    return rows[1:] if has_title else rows
