"""A glossary: which terms each source calls for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_ext.errors import InputError, check_known, counted, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.json_fields import as_string, parse_object, wrong_field
from fairseq_ext.lists.language_choice import ANY_LANGUAGES
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import MAX_LINE_CHARACTERS, display_name, excerpt, read_lines
from fairseq_ext.lists.nbest import FORBIDDEN_TERMS, REQUIRED_TERMS, NBestList
from fairseq_ext.lists.other_formats import check_is_text
from fairseq_ext.lists.sentences import is_record
from fairseq_ext.lists.term_bases import is_tbx, read_tbx
from fairseq_ext.lists.term_tables import Entry, read_entries, split_terms
from fairseq_ext.lists.term_titles import Status
from fairseq_ext.text.language import likely_languages
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.terms import TermIndex, is_acronym, term_words

Terms = dict[str, list[str]]  # For each source term, its translations.
# A term's allowed translations, or a mapping with `allowed` and `forbidden` ones.
Translations = str | Sequence[str] | Mapping[str, str | Sequence[str]]
MAX_TERM_WORDS = 30
_STATUSES = {"allowed": Status.PREFERRED, "forbidden": Status.FORBIDDEN}


@dataclass
class Glossary:
    """A glossary: either a table for all sources, or with `by_line` each source's own terms."""

    name: str = "the glossary"
    by_line: list[list[Entry]] | None = None
    ids: list[object] = field(default_factory=list)  # Those of the lines, where they have any.
    _entries: dict[str, list[Entry]] = field(default_factory=dict)  # By their term's words.
    _index: TermIndex = field(default_factory=TermIndex)

    @classmethod
    def of(
        cls,
        given: "Glossary | StrPath | Mapping[str, Translations]",
        languages: LanguagePair = ANY_LANGUAGES,
    ) -> "Glossary":
        """Make a glossary from a file, or from a mapping of source terms to translations.

        `languages` choose the two sides of a term base in TBX.
        """
        if isinstance(given, Glossary):
            return given
        if isinstance(given, Mapping):
            glossary = cls()
            for entry in _checked(dict(given)):
                parts = [(s, text) for s, cell in entry.translations for text in split_terms(cell)]
                glossary.add(replace(entry, translations=parts))
            return glossary
        glossary = cls(display_name(given))
        if is_tbx(given):
            return glossary._holding(read_tbx(Path(given), languages))
        lines = list(read_lines(given, limit=MAX_LINE_CHARACTERS))
        check_is_text(lines, glossary.name)
        if lines and is_record(lines[0]):
            records = list(_own_terms(lines, glossary.name))
            glossary.ids, glossary.by_line = (
                [key for key, _ in records],
                [terms for _, terms in records],
            )
            return glossary
        return glossary._holding(read_entries(lines, glossary.name))

    def _holding(self, entries: Iterable[tuple[int, Entry]]) -> "Glossary":
        with located(self.name):
            for number, entry in entries:
                self.add(entry, number)
            if not self._entries:
                raise InputError("holds no terms", "Give each term with its translation")
        return self

    def add(self, entry: Entry, line: int | None = None) -> None:
        words = term_words(entry.term)
        if not 0 < len(words) <= MAX_TERM_WORDS:
            remedy = f"Give a term of 1 to {MAX_TERM_WORDS} words"
            raise InputError(f"{excerpt(entry.term)} is no term", remedy, line=line)
        self._entries.setdefault(self._index.add(words), []).append(entry)

    def check_fits(self, lists: int) -> None:
        if self.by_line is not None and len(self.by_line) != lists:
            cause = f"has {counted(len(self.by_line), 'line')} for {counted(lists, 'source')}"
            raise InputError(
                cause, 'Give a line for each, with "terms": {} for none', path=self.name
            )

    def attach(self, nbest: NBestList, position: int) -> NBestList:
        """A copy of the list that holds the terms of its source, whose place is `position`."""
        if self.by_line is not None:
            if position >= len(self.by_line):
                self.check_fits(position + 1)
            entries = self.by_line[position]
        elif nbest.source is None and nbest.hypotheses:
            raise InputError("a glossary needs the sources", "Give --source", path=self.name)
        else:
            entries = self._entries_in(nbest.source or "")
        allowed, forbidden = _by_term(entries)
        extra = nbest.extra | {REQUIRED_TERMS: allowed, FORBIDDEN_TERMS: forbidden}
        if not forbidden:
            del extra[FORBIDDEN_TERMS]
        return replace(nbest, extra=extra)

    def _entries_in(self, source: str) -> list[Entry]:
        """Return the entries whose terms occur in a source.

        Entries whose terms differ only in case or punctuation come under the first one's term.
        """
        source = without_markup(source)
        found: list[Entry] = []
        for key in dict.fromkeys(self._index.find(term_words(source), guess_language(source))):
            own = [
                entry
                for entry in self._entries[key]
                if entry.term in source or not (entry.is_case_sensitive or is_acronym(entry.term))
            ]
            found += [replace(entry, term=own[0].term) for entry in own]
        return found


def _by_term(entries: Iterable[Entry]) -> tuple[Terms, Terms]:
    """Return each term's allowed translations, the preferred first, and its forbidden ones.

    A translation that is both allowed and forbidden counts as forbidden.
    """
    statuses: dict[str, dict[str, Status]] = {}
    for entry in entries:
        own = statuses.setdefault(entry.term, {})
        for status, text in entry.translations:
            own[text] = max(status, own.get(text, status))
    allowed: Terms = {}
    forbidden: Terms = {}
    for term, own in statuses.items():
        for text in sorted(own, key=own.__getitem__):
            terms = forbidden if own[text] is Status.FORBIDDEN else allowed
            terms.setdefault(term, []).append(text)
    return allowed, forbidden


def guess_language(text: str) -> str | None:
    """Guess the language of a text for matching terms, or return None.

    Plain ASCII that is too short to tell is taken for English, whose endings are the fewest.
    """
    first, *others = likely_languages(text)
    return first if not others else "en" if text.isascii() else None


def _own_terms(lines: Iterable[str], name: str) -> Iterator[tuple[object, list[Entry]]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            with located(name, number):
                record = parse_object(line)
                yield record.get("id"), _checked(record.get("terms"))


def _checked(terms: object) -> list[Entry]:
    if not isinstance(terms, dict):
        raise wrong_field('"terms"', "an object of terms and their translations", terms)
    return [Entry(as_string(term, "a term"), _with_statuses(own)) for term, own in terms.items()]


def _with_statuses(given: object) -> list[tuple[Status, str]]:
    by_kind = given if isinstance(given, Mapping) else {"allowed": given}
    for kind in by_kind:
        check_known("kind of translation", kind, _STATUSES)
    texts = (
        (_STATUSES[kind], as_string(text, "a translation"))
        for kind, own in by_kind.items()
        for text in (own if isinstance(own, list | tuple) else [own])
    )
    return [(status, text) for status, text in texts if text.strip()]
