"""The entries of a term base in TBX, versions 2 and 3."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import StrPath
from fairseq_ext.lists.language_choice import choose_languages, direction
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.term_tables import Entry
from fairseq_ext.lists.term_titles import Status, read_flag, read_status
from fairseq_ext.lists.xml_records import language_attribute, read_records

logger = logging.getLogger(__name__)

# Each has version 2's names, and then version 3's.
_ROOTS, _CONCEPTS = ("martif", "tbx"), ("termEntry", "conceptEntry")
_LANGUAGES, _TERMS = ("langSet", "langSec"), ("tig", "ntig", "termSec")
_STATUS = re.compile(r"(?i)(?:administrative|usage|term)?.?status|normativeAuthorization")

_Concept = dict[str, list[tuple[Status, str]]]  # Its terms, by their language.


def is_tbx(path: StrPath) -> bool:
    return str(path).lower().removesuffix(".gz").endswith((".tbx", ".tbxm"))


def read_tbx(path: Path, wanted: LanguagePair) -> Iterator[tuple[int, Entry]]:
    """Yield an entry with its line for each source term, whatever that term's own status."""
    records = read_records(path, _CONCEPTS)
    line, root = next(records)
    if root.tag not in _ROOTS:
        cause = f"this is not TBX, since it begins with <{root.tag:.40}>"
        raise InputError(cause, "Export the term base as TBX", line=line)
    concepts = [(line, _concept(element, line)) for line, element in records]
    if not (codes := list(dict.fromkeys(code for _, concept in concepts for code in concept))):
        return
    source, target = (codes[i] for i in choose_languages(codes, wanted, language_attribute(root)))
    logger.info(f"The glossary goes {direction(LanguagePair(source, target))}.")
    lacking = []
    for line, concept in concepts:
        if concept.get(source) and concept.get(target):
            yield from ((line, Entry(term, concept[target])) for _, term in concept[source])
        else:
            lacking.append(line)
    if lacking:
        logger.warning(
            f"{path}:{lacking[0]}: one of the two languages is missing in "
            f"{counted(len(lacking), 'entry', 'entries')}, of which this is the first."
        )


def _concept(entry: Element, line: int) -> _Concept:
    concept: _Concept = {}
    for language in (child for child in entry if child.tag in _LANGUAGES):
        if not (code := language_attribute(language).lower()):
            raise InputError(f"a <{language.tag}> names no language", "Give it xml:lang", line=line)
        terms = concept.setdefault(code, [])
        for group in (child for child in language if child.tag in _TERMS):
            if text := next(map(_text, group.iter("term")), ""):
                terms.append((max(_statuses(group, line), default=Status.PREFERRED), text))
    return concept


def _statuses(group: Element, line: int) -> Iterator[Status]:
    """Yield the statuses that a term's notes give it.

    A note's kind is its `type`, or in version 3 also the name of its element.
    """
    for note in group.iter():
        kind = note.get("type", note.tag)
        if kind.lower() == "forbidden" and read_flag(_text(note)):
            yield Status.FORBIDDEN
        elif _STATUS.fullmatch(kind) and (text := _text(note)):
            yield _status(text, line)


def _status(text: str, line: int) -> Status:
    if text.startswith(("legalTerm", "regulatedTerm")):
        return Status.PREFERRED
    if status := read_status(text):
        return status
    remedy = "Write preferred, admitted, deprecated or superseded"
    raise InputError(f"a term has the unknown status {text!r:.60}", remedy, line=line)


def _text(element: Element) -> str:
    return " ".join("".join(element.itertext()).split())
